//! Health, metrics, alert rules and the dashboard.

mod browser;
mod dashboard;
mod health;
mod logs;
mod metrics;
