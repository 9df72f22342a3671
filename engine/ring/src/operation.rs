/// What a submission does. With a socket's index, it is the entry's user data.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Operation {
    Receive,
    CancelReceive,
    Send,
    Doorbell,
}

impl Operation {
    const ALL: [Self; 4] = [Self::Receive, Self::CancelReceive, Self::Send, Self::Doorbell];

    pub fn on(self, index: u32) -> u64 {
        (self as u64) << 32 | u64::from(index)
    }

    pub fn decode(user_data: u64) -> (Self, u32) {
        (Self::ALL[(user_data >> 32) as usize], user_data as u32)
    }
}
