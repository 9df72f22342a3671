//! Authenticating a CONNECT: on the shard when that is quick, and otherwise in the pool.

use std::{fmt::Display, mem};

use ring::rand::{SecureRandom, SystemRandom};
use ringmq_access::{CertificateUse, Denial, Identity, Login, Policy};
use ringmq_broker::{ConnectRequest, Topology};
use ringmq_codec::{ReasonCode, Violation};
use ringmq_model::ShardId;
use ringmq_ring::SocketId;

use super::{Pump, newcomers::Stage};
use crate::{Setback, clock::wall_time, mailbox::Mail};

/// One shard's logins in the pool. The rest wait on the shard, where a client that gives up is
/// noticed before its hash is paid for.
const CHECKING_MAX: usize = 16;

/// A CONNECT, with what its listener knows.
pub(super) struct Applicant {
    hello: ConnectRequest,
    pub connect_len: usize,
    certificate_name: Option<String>,
    certificate_use: CertificateUse,
    allows_anonymous: bool,
}

/// A login that succeeded.
pub(super) struct Pass {
    pub hello: ConnectRequest,
    /// `None` if it was admitted only because its listener allows anonymous clients.
    pub identity: Option<Identity>,
}

/// The outcome of a login.
pub(crate) struct Checked {
    socket: SocketId,
    serial: u64,
    hello: ConnectRequest,
    verdict: Result<Option<Identity>, Denial>,
}

impl Applicant {
    fn login(&self) -> Login<'_> {
        Login {
            client_id: &self.hello.client_id,
            user_name: self.hello.username.as_deref(),
            password: self.hello.password.as_deref(),
            certificate_name: self.certificate_name.as_deref(),
            certificate_use: self.certificate_use,
        }
    }

    fn check(mut self, policy: &Policy, socket: SocketId, serial: u64) -> Checked {
        let verdict = match policy.authenticate(&self.login(), wall_time().0) {
            Err(Denial::Anonymous) if self.allows_anonymous => Ok(None),
            verdict => verdict.map(Some),
        };
        self.hello.password = None;
        Checked { socket, serial, hello: self.hello, verdict }
    }
}

impl Pump {
    pub(super) fn log_in(
        &mut self,
        socket: SocketId,
        mut hello: ConnectRequest,
        connect_len: usize,
    ) {
        let slot = self.sockets.slots.of(socket);
        let listener = &self.access.listeners[usize::from(slot.listener)];
        let certificate_name = (slot.layers.as_ref().map(|layers| &layers.transport))
            .filter(|transport| transport.has_peer_certificate())
            .map(|transport| transport.peer_common_name().unwrap_or_default());
        if let Some(name) = certificate_name.as_ref().filter(|_| listener.certificate_names_client)
        {
            hello.assign_client_id(name);
        }
        let certificate_use =
            match (listener.certificate_names_user, listener.certificate_names_client) {
                (true, _) => CertificateUse::UserName,
                (false, true) => CertificateUse::ClientId,
                (false, false) => CertificateUse::Ignore,
            };
        let allows_anonymous = listener.allows_anonymous;
        let applicant =
            Applicant { hello, connect_len, certificate_name, certificate_use, allows_anonymous };
        if !self.access.policy.is_slow(&applicant.login()) {
            return self.check_here(socket, applicant);
        }
        let newcomer = self.newcomers.of(socket);
        newcomer.stage = Stage::Queued(applicant);
        let serial = newcomer.serial;
        self.newcomers.queued.insert(serial, socket);
        self.newcomers.stop_clock(socket, self.listening_time());
        self.limit_memory(socket);
    }

    pub(super) fn may_check_queued(&self) -> bool {
        self.newcomers.checking_count < CHECKING_MAX && !self.newcomers.queued.is_empty()
    }

    pub(super) fn check_next_queued(&mut self) {
        if !self.may_check_queued() {
            return;
        }
        let Some((serial, socket)) = self.newcomers.queued.pop_first() else { return };
        let is_crowded = self.newcomers.checking_count > 0;
        let newcomer = self.newcomers.of(socket);
        let Stage::Queued(applicant) = mem::replace(&mut newcomer.stage, Stage::Checking) else {
            unreachable!("only those are queued")
        };
        if is_crowded && self.sockets.slots.of(socket).has_ended && newcomer.unread.is_empty() {
            return self.dismiss(socket, Vec::new());
        }
        // Another client with the same password may have been checked meanwhile.
        if !self.access.policy.is_slow(&applicant.login()) {
            return self.check_here(socket, applicant);
        }
        self.newcomers.checking_count += 1;
        let policy = self.access.policy.clone();
        let mailbox = self.shared.mailboxes[self.id.index()].clone();
        self.shared.pool.submit(move || {
            let checked = applicant.check(&policy, socket, serial);
            mailbox.send(Mail::Checked(Box::new(checked)));
        });
    }

    pub(super) fn finish_check(&mut self, checked: Checked) {
        self.newcomers.checking_count -= 1;
        if self.newcomers.contains(checked.socket, checked.serial) {
            self.follow_verdict(checked);
        }
    }

    fn check_here(&mut self, socket: SocketId, applicant: Applicant) {
        let serial = self.newcomers.of(socket).serial;
        self.follow_verdict(applicant.check(&self.access.policy, socket, serial));
    }

    fn follow_verdict(&mut self, Checked { socket, mut hello, verdict, .. }: Checked) {
        let refuse = |code, reason| Violation { code, reason };
        let (violation, cause): (_, &dyn Display) = match verdict {
            Ok(identity) if self.settle_client_id(&mut hello, identity.as_ref()) => {
                return self.send_home(socket, Pass { hello, identity });
            }
            Ok(_) => (
                refuse(ReasonCode::NOT_AUTHORIZED, "this broker requires a user name"),
                &"mqtt.use_username_as_clientid is set, and the client has no user",
            ),
            Err(ref denial) if denial.is_bad_credentials() => (
                refuse(ReasonCode::BAD_USER_NAME_OR_PASSWORD, "the credentials are not valid"),
                denial,
            ),
            Err(ref denial) => {
                (refuse(ReasonCode::NOT_AUTHORIZED, "this listener requires a login"), denial)
            }
        };
        self.turn_away(socket, Setback::Denied, Some(&hello), cause, hello.refuse(violation));
    }

    /// Applies `mqtt.use_username_as_clientid`. Returns whether the client is left with an id.
    fn settle_client_id(&self, hello: &mut ConnectRequest, identity: Option<&Identity>) -> bool {
        if !self.shared.settings.use_username_as_clientid {
            return true;
        }
        let claimed = hello.username.clone().filter(|_| !self.access.policy.authenticates());
        let user = identity.and_then(Identity::user).or(claimed.as_deref());
        user.filter(|user| !user.is_empty()).map(|user| hello.assign_client_id(user)).is_some()
    }
}

/// An unguessable id whose home is `shard`, so that its socket need not move.
pub(super) fn fresh_client_id(topology: &Topology, shard: ShardId) -> String {
    let mut number = u128::from_ne_bytes(random_bytes());
    loop {
        let id = format!("{number:032x}");
        if topology.home_of(&id) == shard {
            return id;
        }
        number = number.wrapping_add(1);
    }
}

pub(crate) fn random_bytes<const LEN: usize>() -> [u8; LEN] {
    let mut bytes = [0; LEN];
    SystemRandom::new().fill(&mut bytes).expect("the kernel has random numbers");
    bytes
}
