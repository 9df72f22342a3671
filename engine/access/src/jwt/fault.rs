//! Why a token is refused. The text is for the operator's log, and quotes nothing from the client.

use crate::acl::ClaimFault;

/// Why a token was refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum TokenFault {
    #[error("the password is not a JWT; send only the token's three base64url parts, with dots")]
    Malformed,
    #[error("the token's alg is not auth.jwt.algorithm; change one to match the other")]
    WrongAlgorithm,
    #[error("the token's header has crit, and no extension is supported; issue it without")]
    CriticalExtension,
    #[error(
        "the token was not signed with the secret; check auth.jwt.secret_file and \
         auth.jwt.secret_base64_encoded"
    )]
    WrongSecret,
    #[error("no key in auth.jwt.public_key_file signed the token; add its issuer's public key")]
    WrongSignature,
    #[error("the token's {0} is not a time; give it as seconds since 1970")]
    NotATime(&'static str),
    #[error("the token has expired; the client needs a new one")]
    Expired,
    #[error("the token's nbf is in the future; check the clocks of its issuer and the broker")]
    NotYetValid,
    #[error("the token's iss is missing or is not auth.jwt.issuer; change one to match the other")]
    WrongIssuer,
    #[error("the token's aud is missing or lacks auth.jwt.audience; change one to match the other")]
    WrongAudience,
    #[error("the token has an aud; set auth.jwt.audience to it")]
    UnexpectedAudience,
    #[error(
        "the token has no string in the claim that auth.jwt.username_claim names; name another \
         claim, or \"\" for none"
    )]
    NoUser,
    #[error("the user name is not the token's; send the token's, or none")]
    WrongUser,
    #[error("the token has no string in the claim that auth.jwt.client_id_claim names; add it")]
    NoClientId,
    #[error("the client id is not the token's; connect with the one in auth.jwt.client_id_claim")]
    WrongClientId,
    #[error(transparent)]
    Acl(#[from] ClaimFault),
}
