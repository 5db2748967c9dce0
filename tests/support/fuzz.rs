//! Runs a check of a parser on many inputs: a few in a test run, and libFuzzer's under `tests/fuzz`.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

/// Gives `check` each seed, whole and cut short at every byte. What the fuzzer finds becomes a seed.
pub fn bytes(seeds: &[&str], mut check: impl FnMut(&[u8])) {
    for seed in seeds.iter().map(|seed| seed.as_bytes()) {
        for input in (0..=seed.len()).rev().map(|length| &seed[..length]) {
            if let Err(panic) = catch_unwind(AssertUnwindSafe(|| check(input))) {
                eprintln!("the input was: {}", input.escape_ascii());
                resume_unwind(panic);
            }
        }
    }
    #[cfg(feature = "fuzz")]
    libfuzzer::run(seeds, &mut check);
}

pub fn text(seeds: &[&str], mut check: impl FnMut(&str)) {
    bytes(seeds, |input| check(&String::from_utf8_lossy(input)));
}

/// Shown text holds nothing that a terminal would obey, that would reorder it, or that has no width.
#[track_caller]
pub fn assert_revealed(shown: &str) {
    let is_hidden = |c: char| {
        c.is_control()
            || matches!(c, '\u{ad}' | '\u{61c}' | '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}'
                | '\u{2060}'..='\u{2069}' | '\u{feff}' | '\u{e0000}'..='\u{e007f}')
    };
    assert!(!shown.contains(is_hidden), "{shown:?}");
}

/// libFuzzer runs inside the unit test, so that a check can stay beside the private code that it checks.
#[cfg(feature = "fuzz")]
#[allow(unsafe_code)]
mod libfuzzer {
    use std::cell::Cell;
    use std::ffi::{CString, c_char, c_int};

    type Check<'a> = dyn FnMut(&[u8]) + 'a;
    type Callback = unsafe extern "C" fn(*const u8, usize) -> c_int;

    unsafe extern "C" {
        fn LLVMFuzzerRunDriver(
            argc: *mut c_int,
            argv: *mut *const *const c_char,
            callback: Callback,
        ) -> c_int;
        fn LLVMFuzzerTestOneInput(data: *const u8, size: usize) -> c_int;
    }

    thread_local!(static CHECK: Cell<Option<*mut Check<'static>>> = const { Cell::new(None) });

    libfuzzer_sys::fuzz_target!(|input: &[u8]| {
        // SAFETY: `run` has set it on this thread, and holds the borrow while libFuzzer calls this.
        unsafe { (*CHECK.get().unwrap())(input) }
    });

    /// The first of libFuzzer's arguments is the corpus. libFuzzer ends the process.
    pub fn run(seeds: &[&str], check: &mut Check<'_>) {
        let given = std::env::var("CCBRIDGE_TEST_FUZZ").unwrap();
        let corpus = std::path::Path::new(given.lines().next().unwrap());
        for (number, seed) in seeds.iter().enumerate() {
            std::fs::write(corpus.join(format!("seed-{number}")), seed).unwrap();
        }
        let words = Vec::from_iter(
            ["fuzz"].into_iter().chain(given.lines()).map(|it| CString::new(it).unwrap()),
        );
        let pointers = Vec::from_iter(words.iter().map(|word| word.as_ptr()));
        let (mut argc, mut argv) = (pointers.len() as c_int, pointers.as_ptr());
        // Sets a panic hook that aborts, so that a panic in a spawned task counts too.
        libfuzzer_sys::initialize(std::ptr::null(), std::ptr::null());
        // SAFETY: only the lifetime is changed, and `check` and the arguments outlive the driver.
        unsafe {
            CHECK.set(Some(std::mem::transmute::<*mut Check<'_>, *mut Check<'static>>(check)));
            LLVMFuzzerRunDriver(&raw mut argc, &raw mut argv, LLVMFuzzerTestOneInput);
        }
    }
}
