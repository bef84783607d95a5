//! Lets clap parse the enums of the lower layers, with their doc comments for help.

use clap::ValueEnum;
use clap::builder::PossibleValue;
use strum::{EnumMessage, VariantArray};

use crate::changes::Take;
use crate::changes::sync::Winner;
use crate::common::dirs::StoreKind;
use crate::policy::Isolation;
use crate::questions::Answer;
use crate::wire::rules::Backend;

macro_rules! value_enums {
    ($($choice:ty),*) => {$(
        impl ValueEnum for $choice {
            fn value_variants<'a>() -> &'a [Self] {
                Self::VARIANTS
            }

            fn to_possible_value(&self) -> Option<PossibleValue> {
                let mut value = PossibleValue::new(<&str>::from(self)).aliases(self.get_serializations());
                if let Some(help) = self.get_documentation() {
                    value = value.help(help);
                }
                Some(value)
            }
        }
    )*};
}

value_enums!(Answer, Backend, Isolation, StoreKind, Take, Winner);
