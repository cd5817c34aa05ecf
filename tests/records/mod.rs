//! A database that is written for years: transactions, its past, and what small changes cost.

mod feeds;
mod past;
mod small_changes;
mod transactions;
