//! The counter and the log line of each refused request.

use std::net::SocketAddr;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use hyper::StatusCode;
use ringmq_broker::Refused;
use ringmq_model::Metric;

use crate::ApiError;
use crate::auth::Caller;
use crate::gateway::Worker;
use crate::http::Reply;

/// Bytes of an error's message that are logged. It may quote the request.
const CAUSE_SIZE_MAX: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    NotAuthenticated,
    NotAuthorized,
    LoginLocked,
    BadRequest,
    TooLarge,
    TooSlow,
    TooManyRequests,
    MemoryFull,
    Undeliverable,
}

impl Refusal {
    /// `None` for an ordinary outcome, such as a missing client or a device's silence.
    pub fn of(status: StatusCode) -> Option<Self> {
        Some(match status {
            StatusCode::UNAUTHORIZED => Self::NotAuthenticated,
            StatusCode::FORBIDDEN => Self::NotAuthorized,
            StatusCode::BAD_REQUEST | StatusCode::UNSUPPORTED_MEDIA_TYPE => Self::BadRequest,
            StatusCode::PAYLOAD_TOO_LARGE => Self::TooLarge,
            StatusCode::REQUEST_TIMEOUT => Self::TooSlow,
            StatusCode::TOO_MANY_REQUESTS => Self::TooManyRequests,
            _ => return None,
        })
    }
}

impl Metric for Refusal {
    const ALL: &'static [Self] = &[
        Self::NotAuthenticated,
        Self::NotAuthorized,
        Self::LoginLocked,
        Self::BadRequest,
        Self::TooLarge,
        Self::TooSlow,
        Self::TooManyRequests,
        Self::MemoryFull,
        Self::Undeliverable,
    ];

    fn index(self) -> usize {
        self as usize
    }

    fn name(self) -> &'static str {
        match self {
            Self::NotAuthenticated => "http.refused.not_authenticated",
            Self::NotAuthorized => "http.refused.not_authorized",
            Self::LoginLocked => "http.refused.login_locked",
            Self::BadRequest => "http.refused.bad_request",
            Self::TooLarge => "http.refused.too_large",
            Self::TooSlow => "http.refused.too_slow",
            Self::TooManyRequests => "http.refused.too_many_requests",
            Self::MemoryFull => "http.refused.memory_full",
            Self::Undeliverable => "http.refused.undeliverable",
        }
    }

    fn help(self) -> &'static str {
        "HTTP requests refused."
    }
}

/// Of all shards together.
#[derive(Default)]
pub struct RefusalCounts([AtomicU64; Refusal::ALL.len()]);

impl RefusalCounts {
    pub fn read(&self) -> Vec<(Refusal, u64)> {
        Refusal::ALL.iter().map(|&kind| (kind, self.0[kind.index()].load(Relaxed))).collect()
    }
}

impl Worker {
    /// The reply to a failed request. A refusal is also counted and logged.
    #[cold]
    pub fn fail(&self, peer: SocketAddr, caller: Caller, error: ApiError) -> Reply {
        if let Some(refusal) = error.refusal {
            self.note_refusal(refusal, peer, caller, error.topic.as_deref(), &error.message);
        }
        error.into()
    }

    #[cold]
    pub fn note_refusal(
        &self,
        refusal: Refusal,
        peer: SocketAddr,
        caller: Caller,
        topic: Option<&[u8]>,
        cause: &str,
    ) {
        self.gateway.refusal_counts.0[refusal.index()].fetch_add(1, Relaxed);
        let user = self.gateway.authenticator.name_of(caller);
        let refused =
            Refused { client_id: None, user: user.as_deref(), address: Some(peer), topic };
        // Quoted and escaped, so that no caller can forge a line.
        let cause = &cause[..cause.floor_char_boundary(CAUSE_SIZE_MAX)];
        let line = format_args!("refused an HTTP request: {cause:?}");
        self.refusal_log.borrow_mut().write(self.local.clocks().steady, refusal, refused, &line);
    }
}
