//! The frame of every page, and the parts that pages share. maud escapes all text that goes into them.

use indicatif::{HumanBytes, HumanDuration};
use maud::{DOCTYPE, Markup, html};
use protocol::{JobState, Progress};

use crate::cli::render::{between, phase_name};

pub struct Page {
    pub title: String,
    /// Whether the browser should keep asking for it.
    pub is_live: bool,
    pub body: Markup,
}

impl Page {
    /// It is live, so that the real page returns when the worker does.
    pub fn error(error: &anyhow::Error) -> Page {
        let body = html! { section #error .notice.failed { h2 { "Cannot show this page" } pre { (format!("{error:#}")) } } };
        Page { title: "Error".to_owned(), is_live: true, body }
    }
}

pub fn document(page: &Page, source: &str) -> Markup {
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (page.title) " · mymr" }
                link rel="icon" href="data:,";
                link rel="stylesheet" href="page.css";
                script src="page.js" defer {}
            }
            body {
                p #offline role="alert" hidden { "This page is out of date: " code { "user-app ui" } " has stopped." }
                header { nav { a.brand href="./" { "mymr" } a href="./" { "Jobs" } span.muted { "Showing " (source) } } }
                main data-live[page.is_live] { (page.body) }
            }
        }
    }
}

pub fn state(state: JobState) -> Markup {
    html! { span class={ "state " (state) } { (state) } }
}

pub fn progress(progress: Progress) -> Markup {
    let Progress { phase, done, total } = progress;
    html! {
        div.progress {
            (phase_name(phase))
            @if total > 0 {
                progress max=(total) value=(done) {}
                span.muted { (HumanBytes(done)) " of " (HumanBytes(total)) }
            } @else {
                progress {}
                span.muted { (HumanBytes(done)) }
            }
        }
    }
}

/// The script replaces the age with the browser's local time.
pub fn moment(seconds_since_1970: f64) -> Markup {
    html! { time data-seconds=(seconds_since_1970) { (HumanDuration(between(seconds_since_1970, None))) " ago" } }
}
