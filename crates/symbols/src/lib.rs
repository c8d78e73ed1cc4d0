//! Addresses to names, and copied stacks to frames.
