#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| safebox::fuzz::inspected_http(bytes));
