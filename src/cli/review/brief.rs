//! A plan's changes as plain values, for screens that lay them out themselves.

use super::describe::{Describer, label};
use super::outline::{Item, Scope, outline};
use crate::changes::ChangePlan;

pub struct ChangeLine {
    pub label: &'static str,
    /// Escaped.
    pub name: String,
    pub is_held: bool,
    /// How many changes it stands for.
    pub changes: usize,
}

pub fn change_lines(plan: &ChangePlan) -> Vec<ChangeLine> {
    let describer = Describer::new(plan);
    let line = |item: &Item| ChangeLine {
        label: label(plan, item).0,
        name: describer.name(item),
        is_held: item.is_held(plan),
        changes: if let Item::Git { .. } = item {
            1
        } else {
            item.members().len()
        },
    };
    outline(plan, 0..plan.changes.len(), &Scope::default())
        .iter()
        .map(line)
        .collect()
}
