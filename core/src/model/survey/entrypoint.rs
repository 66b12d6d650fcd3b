//! Telling kind's own entrypoint from one that was patched in place.

/// How the SHA-256 starts of each that kind has had from 2021 to v0.33.0.
const STOCK: &str = "\
    d9fce9a1 43e6a155 5325e0f0 c91a1834 0f047b64 f4dfc400 f4a84cc5 56184c58 6ab411c6 9f9cd7e1 \
    b688d183 7fe18cda 1c27fa61 660a60f9 73f90ac8 3e6c703d 5c84edc8 a157413c bbc47895 ce5ee5ff \
    0f9ffce9 7fd6a644 05c2d029 e0f03c42 bcd9aa6f 49362da7 400f4dcf ccf8e546 282d3c0d a19b792b \
    14682f8d 0ce6c703 7610a8aa 97d10d47 ddb1b7a9 53eded2e da8131e2 127c49f6 d574f4cb";

pub(super) fn is_stock(sha256: &str) -> bool {
    STOCK.split(' ').any(|start| sha256.starts_with(start))
}
