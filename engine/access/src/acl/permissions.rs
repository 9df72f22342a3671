//! The questions that a shard asks about one client.

use std::sync::Arc;

use ringmq_codec::QoS;
use smallvec::SmallVec;

use super::file::AclFile;
use super::ranks::{Operations, Ranks};
use super::rule_set::RuleSet;
use super::template::Names;
use crate::identity::Identity;

/// What one client may do. One pointer wide. The default allows everything and owns no memory.
///
/// Topics and filters must be valid. A filter is the base alone, without `$share/group/` or an
/// expression.
#[derive(Clone, Debug, Default)]
pub struct Permissions(Option<Arc<Restrictions>>);

#[derive(Debug)]
struct Restrictions {
    /// The token's rules, the user's and the patterns, as far as they exist.
    rule_sets: SmallVec<Arc<RuleSet>, 3>,
    names: Names,
}

impl Permissions {
    pub(crate) fn new(file: Option<&AclFile>, identity: &Identity, client_id: &str) -> Self {
        let claimed = identity.token_rules();
        if file.is_none() && claimed.is_none() {
            return Self::default();
        }
        let file = file.filter(|_| claimed.is_none_or(|claimed| claimed.defers_to_file));
        let from_file = file.into_iter().flat_map(|file| file.rules_for(identity.user()));
        let rule_sets = claimed.map(|it| &it.rules).into_iter().chain(from_file).cloned().collect();
        Self(Some(Arc::new(Restrictions {
            rule_sets,
            names: Names::new(identity.user(), client_id),
        })))
    }

    #[inline]
    pub fn is_unrestricted(&self) -> bool {
        self.0.is_none()
    }

    #[inline]
    pub fn may_publish_as(&self, topic: &[u8], qos: QoS, is_retained: bool) -> bool {
        self.allows_all(topic, Operations::publish(is_retained).within(Operations::at(qos)))
    }

    /// Ask for each delivery: a granted filter may still match topics that are denied.
    #[inline]
    pub fn may_receive(&self, topic: &[u8]) -> bool {
        self.allowed(topic).within(Operations::RECEIVE) != Operations::NONE
    }

    /// Whether a readable rule covers the filter and no denial covers all of it.
    pub fn may_subscribe_at(&self, filter: &[u8], qos: QoS) -> bool {
        self.allows_all(filter, Operations::SUBSCRIBE.within(Operations::at(qos)))
    }

    #[inline]
    fn allows_all(&self, subject: &[u8], wanted: Operations) -> bool {
        self.allowed(subject).within(wanted) == wanted
    }

    #[inline]
    fn allowed(&self, subject: &[u8]) -> Operations {
        self.0.as_ref().map_or(Operations::ALL, |restrictions| restrictions.allowed(subject))
    }
}

impl Restrictions {
    fn allowed(&self, subject: &[u8]) -> Operations {
        let mut verdict = Ranks::default();
        for rules in &self.rule_sets {
            rules.judge(subject, &self.names, &mut verdict);
        }
        verdict.allowed()
    }
}
