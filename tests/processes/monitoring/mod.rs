//! Health, metrics, alert rules and the dashboard.

mod dashboard;
mod health;
mod logs;
mod metrics;
