//! What `--hide` takes: a glob, read as in a `.gitignore`.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use globset::{Glob, GlobSet};

use super::spelling::Anchors;

const LONGEST: usize = 1024;

#[derive(Clone, Debug)]
pub struct Pattern {
    /// `None` for a bare name, which matches at any depth of whatever the user granted.
    pub start: Option<PathBuf>,
    pub segments: Vec<Segment>,
    /// Whether it was written with a leading slash.
    is_rooted: bool,
}

#[derive(Clone, Debug)]
pub enum Segment {
    Name(String),
    /// Compiled when first needed.
    Wildcard(Glob, OnceLock<Option<GlobSet>>),
    AnyDepth,
}

impl Pattern {
    pub fn parse(written: &str, anchors: Anchors) -> Result<Self, String> {
        if written.len() > LONGEST {
            return Err(format!("a pattern has up to {LONGEST} bytes"));
        }
        if written.starts_with('!') {
            return Err(
                "a pattern cannot make an exception; for a name with `!`, write `\\!`".into(),
            );
        }
        let (mut start, rest) = anchors.split(Path::new(written))?;
        let is_bare = rest == Path::new(written) && rest.components().count() == 1 && rest != "..";
        let mut segments = Vec::new();
        if is_bare {
            segments.push(Segment::AnyDepth);
        }
        for name in rest.iter().filter_map(OsStr::to_str) {
            match Segment::parse(name)? {
                Segment::Name(name) if segments.is_empty() => start.push(name),
                Segment::Name(name) if name == ".." => {
                    return Err("`..` cannot follow a wildcard".into());
                }
                Segment::AnyDepth if matches!(segments.last(), Some(Segment::AnyDepth)) => {}
                segment => segments.push(segment),
            }
        }
        // Hiding all that a directory holds hides the directory: an empty one is a placeholder.
        segments.pop_if(|last| matches!(last, Segment::AnyDepth));
        Ok(Self {
            start: (!is_bare).then_some(start),
            segments,
            is_rooted: written.starts_with('/'),
        })
    }

    /// One absolute path, whatever characters it has.
    pub fn exactly(path: &Path) -> Self {
        Self {
            start: Some(path.to_owned()),
            segments: Vec::new(),
            is_rooted: false,
        }
    }

    /// What a `.gitignore` in `directory` would mean by a leading slash, if that may be meant.
    pub fn rooted_at(&self, directory: &Path) -> Option<Self> {
        let absolute = self.start.as_deref().filter(|_| self.is_rooted)?;
        let rest = absolute.strip_prefix("/").ok()?;
        let exists = |path: &Path| path.symlink_metadata().is_ok();
        let start = directory.join(rest);
        let may_be_meant = match rest.iter().next() {
            Some(top) => !exists(&Path::new("/").join(top)) || !exists(absolute) && exists(&start),
            None => !self.segments.is_empty(),
        };
        may_be_meant.then(|| Self {
            start: Some(start.components().collect()),
            segments: self.segments.clone(),
            is_rooted: false,
        })
    }

    /// Whether the pattern matches an absolute path or one of its parents.
    pub fn covers(&self, path: &Path) -> bool {
        let Ok(rest) = path.strip_prefix(self.start.as_deref().unwrap_or("/".as_ref())) else {
            return false;
        };
        let mut progress = vec![0];
        for name in rest {
            if self.is_complete(&progress) {
                break;
            }
            progress = self.advance(&progress, name);
        }
        self.is_complete(&progress)
    }

    /// `progress` holds the number of segments matched, for each way of matching a path so far.
    pub fn advance(&self, progress: &[usize], name: &OsStr) -> Vec<usize> {
        let mut next = Vec::new();
        for &matched in progress {
            match self.segments.get(matched..) {
                Some([Segment::AnyDepth, following, ..]) => {
                    next.push(matched);
                    next.extend(following.matches(name).then_some(matched + 2));
                }
                Some([segment, ..]) if segment.matches(name) => next.push(matched + 1),
                _ => {}
            }
        }
        next.sort_unstable();
        next.dedup();
        next
    }

    pub fn as_path(&self) -> PathBuf {
        let mut path = self.start.clone().unwrap_or_default();
        path.extend(self.segments.iter().map(Segment::as_str));
        path
    }

    pub fn is_complete(&self, progress: &[usize]) -> bool {
        progress.contains(&self.segments.len())
    }
}

impl Segment {
    fn parse(name: &str) -> Result<Self, String> {
        if name == "**" {
            Ok(Self::AnyDepth)
        } else if name.contains(['*', '?', '[', '{', '\\']) {
            let glob = Glob::new(name).map_err(|error| error.kind().to_string())?;
            Ok(Self::Wildcard(glob, OnceLock::new()))
        } else {
            Ok(Self::Name(name.to_owned()))
        }
    }

    fn as_str(&self) -> &str {
        match self {
            Self::Name(name) => name,
            Self::Wildcard(glob, _) => glob.glob(),
            Self::AnyDepth => "**",
        }
    }

    fn matches(&self, name: &OsStr) -> bool {
        match self {
            // A file may well be called `[id].tsx`.
            _ if name == self.as_str() => true,
            Self::Name(_) => false,
            // A glob too large to compile hides everything rather than nothing.
            Self::Wildcard(glob, compiled) => compiled
                .get_or_init(|| GlobSet::builder().add(glob.clone()).build().ok())
                .as_ref()
                .is_none_or(|set| set.is_match(name)),
            Self::AnyDepth => true,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn covers(pattern: &str, path: &str) -> bool {
        let anchors = Anchors {
            home: "/h".as_ref(),
            base: "/h/p".as_ref(),
        };
        Pattern::parse(pattern, anchors)
            .unwrap()
            .covers(path.as_ref())
    }

    #[test]
    fn a_bare_name_matches_at_any_depth() {
        assert!(covers(".env", "/h/p/a/b/.env"));
        assert!(covers("secrets/", "/h/p/a/secrets/key"));
        assert!(covers("*.{pem,key}", "/h/notes/a.key"));
        assert!(!covers(".env", "/h/p/.env.example"));
    }

    #[test]
    fn a_slash_anchors_a_pattern() {
        assert!(covers("./.env", "/h/p/.env"));
        assert!(!covers("./.env", "/h/p/a/.env"));
        assert!(covers("secrets/**", "/h/p/secrets"));
        assert!(covers("a/**/b/*.key", "/h/p/a/b/b/x.key"));
        assert!(!covers("a/*.key", "/h/p/a/b/x.key"));
        assert!(covers("~/notes/*", "/h/notes/a"));
        assert!(covers("pages/[id].tsx", "/h/p/pages/[id].tsx"));
    }
}
