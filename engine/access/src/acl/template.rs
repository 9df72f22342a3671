//! Topic filters with a place for the user name or the client id.

use ringmq_matching::filter_covers;
use smallvec::SmallVec;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Placeholder {
    User,
    ClientId,
}

/// How one rule syntax writes its placeholders.
pub(super) type Spellings = [(&'static str, Placeholder)];

/// One client's names.
#[derive(Debug)]
pub(super) struct Names {
    user: Name,
    client_id: Name,
}

#[derive(Debug)]
enum Name {
    /// The client has no verified user, so no rule about its user applies.
    Absent,
    /// The name would change a filter's shape, or reach into the `$` topics.
    Unsafe,
    Safe(Box<str>),
}

impl Names {
    pub fn new(user: Option<&str>, client_id: &str) -> Self {
        let classify = |name: &str| {
            let is_unsafe =
                name.is_empty() || name.starts_with('$') || name.contains(['+', '#', '/']);
            if is_unsafe { Name::Unsafe } else { Name::Safe(name.into()) }
        };
        Self { user: user.map_or(Name::Absent, classify), client_id: classify(client_id) }
    }

    pub fn has_unsafe(&self) -> bool {
        matches!(self.user, Name::Unsafe) || matches!(self.client_id, Name::Unsafe)
    }

    fn get(&self, placeholder: Placeholder) -> &Name {
        match placeholder {
            Placeholder::User => &self.user,
            Placeholder::ClientId => &self.client_id,
        }
    }
}

/// A valid filter, cut at its placeholders.
#[derive(Clone, Debug)]
pub(super) struct Template {
    /// Each placeholder, with the text before it.
    parts: Vec<(Box<str>, Placeholder)>,
    tail: Box<str>,
}

impl Template {
    pub fn parse(filter: &str, spellings: &Spellings) -> Result<Self, String> {
        ringmq_codec::topic::check_filter(filter).map_err(|violation| violation.reason)?;
        let mut parts = Vec::<(Box<str>, _)>::new();
        let mut start = 0;
        for (at, _) in filter.char_indices() {
            if let Some(&(text, placeholder)) =
                spellings.iter().find(|it| filter[at..].starts_with(it.0))
            {
                parts.push((filter[start..at].into(), placeholder));
                start = at + text.len();
            }
        }
        // The outline would start with `+`, which hides `$` topics.
        if parts.first().is_some_and(|(head, _)| head.starts_with('$') && !head.contains('/')) {
            return Err("a first level that starts with $ cannot hold a placeholder".into());
        }
        Ok(Self { parts, tail: filter[start..].into() })
    }

    pub fn has_placeholders(&self) -> bool {
        !self.parts.is_empty()
    }

    /// The filter with `+` for each level that holds a placeholder. It covers every expansion.
    pub fn outline(&self) -> String {
        let pieces = self.parts.iter().flat_map(|(text, _)| [text, "\0"]);
        let marked = String::from_iter(pieces.chain([&*self.tail]));
        let levels = marked.split('/').map(|level| if level.contains('\0') { "+" } else { level });
        Vec::from_iter(levels).join("/")
    }

    /// Whether the filter, with these names put in, covers the topic or filter. Never for a name
    /// that is absent or unsafe.
    pub fn covers(&self, subject: &[u8], names: &Names) -> bool {
        let mut filter = SmallVec::<[u8; 256]>::new();
        for (text, placeholder) in &self.parts {
            match names.get(*placeholder) {
                // The length check keeps a huge client id from slowing each delivery.
                Name::Safe(name) if name.len() <= subject.len() => {
                    filter.extend_from_slice(text.as_bytes());
                    filter.extend_from_slice(name.as_bytes());
                }
                _ => return false,
            }
        }
        filter.extend_from_slice(self.tail.as_bytes());
        filter_covers(&filter, subject)
    }

    /// Whether an unsafe name leaves it open if the filter means this topic or filter: that is
    /// anything that starts with the text before the first placeholder or wildcard.
    pub fn might_cover(&self, subject: &[u8], names: &Names) -> bool {
        let is_unsafe = |(_, placeholder): &(_, _)| matches!(names.get(*placeholder), Name::Unsafe);
        let fixed = self.parts.first().and_then(|(head, _)| head.split('+').next());
        self.parts.iter().any(is_unsafe)
            && fixed.is_some_and(|it| subject.starts_with(it.as_bytes()))
    }
}
