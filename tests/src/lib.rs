//! Drives the `engine` binary as a user would: one file for each topic.

#![cfg(test)]

mod support;
