//! Drives the `engine` binary as a user would: one file for each topic.

#![cfg(test)]

mod backend;
mod check_wheel;
mod commands;
mod crates;
mod cuda;
mod definitions;
mod docs;
mod downloads;
mod examples;
mod faults;
mod fetching;
mod formats;
mod hidden;
mod host_tools;
mod init;
mod insight;
mod jobs;
mod layers;
mod libraries;
mod limits;
mod machines;
mod pinned;
mod probes;
mod processor;
mod python_project;
mod python_release;
mod rebuild;
mod releases;
mod remote;
mod reuse;
mod sandbox;
mod saved;
mod sdk;
mod sharing;
mod sources;
mod steps;
mod support;
mod text;
mod times;
mod upkeep;
mod variants;
mod wheels;
