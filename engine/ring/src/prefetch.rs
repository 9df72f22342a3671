const CACHE_LINE_BYTES: usize = 64;
/// A core has only so many loads from memory under way.
const LINES_MAX: usize = 16;

/// Starts loading `value` into the cache. With thousands of connections each one's state has left
/// the cache by its next event, and a load that starts a few events early is not waited for.
#[inline]
pub fn prefetch<T: ?Sized>(value: &T) {
    let start = std::ptr::from_ref(value).cast::<i8>();
    for line in 0..=(size_of_val(value) / CACHE_LINE_BYTES).min(LINES_MAX) {
        let _address = start.wrapping_add(line * CACHE_LINE_BYTES);
        #[cfg(target_arch = "x86_64")]
        // SAFETY: every x86-64 processor has the instruction, and it faults on no address.
        unsafe {
            std::arch::x86_64::_mm_prefetch(_address, std::arch::x86_64::_MM_HINT_T0);
        }
    }
}
