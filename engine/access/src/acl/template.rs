//! Topic filters with a place for the user name or the client id.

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

/// A valid filter, in which some levels may hold placeholders.
#[derive(Clone, Debug)]
pub(super) struct Template {
    /// The filter with `+` for each level that holds a placeholder. It covers every expansion.
    outline: Box<str>,
    named_levels: Box<[NamedLevel]>,
}

#[derive(Clone, Debug)]
struct NamedLevel {
    /// Its place among the filter's levels.
    index: usize,
    /// Each placeholder, with the text before it.
    parts: Box<[(Box<str>, Placeholder)]>,
    tail: Box<str>,
}

impl Template {
    pub fn parse(filter: &str, spellings: &Spellings) -> Result<Self, &'static str> {
        ringmq_codec::topic::check_filter(filter).map_err(|violation| violation.reason)?;
        let (mut outline, mut named_levels) = (Vec::new(), Vec::new());
        for (index, text) in filter.split('/').enumerate() {
            let level = NamedLevel::parse(index, text, spellings);
            // The outline would start with `+`, which hides `$` topics.
            if index == 0 && level.as_ref().is_some_and(|it| it.parts[0].0.starts_with('$')) {
                return Err("a first level that starts with $ cannot hold a placeholder");
            }
            outline.push(if level.is_some() { "+" } else { text });
            named_levels.extend(level);
        }
        Ok(Self { outline: outline.join("/").into(), named_levels: named_levels.into() })
    }

    pub fn has_placeholders(&self) -> bool {
        !self.named_levels.is_empty()
    }

    pub fn outline(&self) -> &str {
        &self.outline
    }

    /// Whether the filter, with these names put in, covers a topic or filter that the outline
    /// covers. Never for a name that is absent or unsafe.
    pub fn covers(&self, levels: &[&[u8]], names: &Names) -> bool {
        let is_equal =
            |named: &NamedLevel| levels.get(named.index).is_some_and(|it| named.equals(it, names));
        self.named_levels.iter().all(is_equal)
    }

    /// Whether an unsafe name leaves it open if the filter means this topic or filter: that is
    /// anything that starts with the text before the first placeholder or wildcard.
    pub fn might_cover(&self, subject: &[u8], names: &Names) -> bool {
        let mut parts = self.named_levels.iter().flat_map(|level| &level.parts);
        if !parts.any(|(_, placeholder)| matches!(names.get(*placeholder), Name::Unsafe)) {
            return false;
        }
        let (first, fixed) = (&self.named_levels[0], self.outline.split('+').next().unwrap_or(""));
        let follows_wildcard = fixed.matches('/').count() < first.index;
        let head = if follows_wildcard { "" } else { &first.parts[0].0 };
        subject.strip_prefix(fixed.as_bytes()).is_some_and(|rest| rest.starts_with(head.as_bytes()))
    }
}

impl NamedLevel {
    /// `None` for a level without placeholders.
    fn parse(index: usize, level: &str, spellings: &Spellings) -> Option<Self> {
        let (mut parts, mut start) = (Vec::new(), 0);
        for (at, _) in level.char_indices() {
            if let Some(&(text, placeholder)) =
                spellings.iter().find(|it| level[at..].starts_with(it.0))
            {
                parts.push((level[start..at].into(), placeholder));
                start = at + text.len();
            }
        }
        (!parts.is_empty()).then(|| Self {
            index,
            parts: parts.into(),
            tail: level[start..].into(),
        })
    }

    /// Names may be huge, so they are never copied, and are compared only once all else fits.
    fn equals(&self, level: &[u8], names: &Names) -> bool {
        let tail_of = |is_name: fn(&[u8], &[u8]) -> bool| {
            self.parts.iter().try_fold(level, |rest, (text, placeholder)| {
                let Name::Safe(name) = names.get(*placeholder) else { return None };
                let (found, rest) =
                    rest.strip_prefix(text.as_bytes())?.split_at_checked(name.len())?;
                is_name(found, name.as_bytes()).then_some(rest)
            })
        };
        tail_of(|_, _| true) == Some(self.tail.as_bytes())
            && tail_of(|found, name| found == name).is_some()
    }
}
