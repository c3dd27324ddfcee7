//! Headless Chromium, driven over the DevTools protocol. Screenshots are left in `target/tmp`.

use std::cell::Cell;
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{Receiver, sync_channel};
use std::time::Instant;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};

use crate::harness::TIMEOUT;

/// Chromium reads commands from descriptor 3 and answers on 4, each as JSON that ends with a zero byte.
const WITH_PIPES: &str = r#"exec "$0" "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1"#;
const FLAGS: [&str; 11] = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--window-size=1440,900",
    "--remote-debugging-pipe",
];

/// One tab.
pub struct Browser {
    chromium: Child,
    messages: Receiver<Value>,
    session: Option<String>,
    last_id: Cell<u64>,
    _profile: tempfile::TempDir,
}

impl Browser {
    pub fn open(url: &str) -> Self {
        let profile = tempfile::tempdir().unwrap();
        let mut command = Command::new("sh");
        command.args(["-c", WITH_PIPES]);
        command.arg(std::env::var_os("CHROMIUM").unwrap_or("chromium".into()));
        command.args(FLAGS);
        // Chromium will not start as root with its sandbox on.
        if rustix::process::geteuid().is_root() {
            command.arg("--no-sandbox");
        }
        command.arg(format!("--user-data-dir={}", profile.path().display()));
        command.stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut chromium = command.spawn().unwrap();
        let output = BufReader::new(chromium.stdout.take().unwrap());
        let (sender, messages) = sync_channel(1024);
        std::thread::spawn(move || {
            let mut all = output.split(0).map_while(Result::ok);
            all.try_for_each(|bytes| sender.send(serde_json::from_slice(&bytes).ok()?).ok())
        });
        let mut browser = Self {
            chromium,
            messages,
            session: None,
            last_id: Cell::new(0),
            _profile: profile,
        };
        let tab = browser.call("Target.createTarget", json!({ "url": "about:blank" }));
        let attach = json!({ "targetId": tab["targetId"], "flatten": true });
        let attached = browser.call("Target.attachToTarget", attach);
        browser.session = attached["sessionId"].as_str().map(String::from);
        // Uncaught exceptions then arrive as events.
        browser.call("Runtime.enable", json!({}));
        browser.call(
            "Emulation.setFocusEmulationEnabled",
            json!({ "enabled": true }),
        );
        browser.go(url);
        browser
    }

    fn send(&self, method: &str, params: Value) -> std::io::Result<u64> {
        let id = self.last_id.get() + 1;
        self.last_id.set(id);
        let mut message = json!({ "id": id, "method": method, "params": params });
        if let Some(session) = &self.session {
            message["sessionId"] = json!(session);
        }
        let mut input = self.chromium.stdin.as_ref().unwrap();
        input.write_all(format!("{message}\0").as_bytes())?;
        Ok(id)
    }

    /// Returns null if the call failed, as one does while the tab changes its document.
    pub fn call(&self, method: &str, params: Value) -> Value {
        let id = self.send(method, params).expect("Chromium runs");
        loop {
            let mut message = self.messages.recv_timeout(TIMEOUT).expect(method);
            assert!(message["method"] != "Runtime.exceptionThrown", "{message}");
            if message["id"] == id {
                return message["result"].take();
            }
        }
    }

    pub fn go(&self, url: &str) {
        self.call("Page.navigate", json!({ "url": url }));
    }

    /// The value of a JavaScript expression, or null if it throws.
    pub fn eval(&self, expression: &str) -> Value {
        let params =
            json!({ "expression": expression, "returnByValue": true, "awaitPromise": true });
        self.call("Runtime.evaluate", params)["result"]["value"].take()
    }

    /// The visible text of all that matches, with each run of white space as one space.
    pub fn text(&self, selector: &str) -> String {
        let all = format!("[...document.querySelectorAll({})]", json!(selector));
        let text = self.eval(&format!("{all}.map((each) => each.innerText).join(' ')"));
        let words = text.as_str().unwrap_or_default().split_whitespace();
        Vec::from_iter(words).join(" ")
    }

    /// Waits until the text at `selector` has all of `texts`.
    #[track_caller]
    pub fn shows(&self, selector: &str, texts: &[&str]) {
        let deadline = Instant::now() + TIMEOUT;
        loop {
            let now = self.text(selector);
            if texts.iter().all(|text| now.contains(text)) {
                return;
            }
            assert!(
                Instant::now() < deadline,
                "{selector} never showed {texts:?}: {}",
                self.text("body")
            );
            std::thread::sleep(std::time::Duration::from_millis(50));
        }
    }

    /// Gives the focus to the first element that matches.
    #[track_caller]
    pub fn focus(&self, selector: &str) {
        let found = format!("document.querySelector({})", json!(selector));
        let focused = self.eval(&format!(
            "{found}.focus(), document.activeElement === {found}"
        ));
        assert_eq!(focused, true, "{selector}");
    }

    pub fn type_text(&self, text: &str) {
        self.call("Input.insertText", json!({ "text": text }));
    }

    /// Presses `Enter` or a character's key.
    pub fn press(&self, key: &str) {
        let (code, text) = if key == "Enter" { (13, "\r") } else { (0, key) };
        for kind in ["keyDown", "keyUp"] {
            let event =
                json!({ "type": kind, "key": key, "text": text, "windowsVirtualKeyCode": code });
            self.call("Input.dispatchKeyEvent", event);
        }
    }

    pub fn screenshot(&self, name: &str) {
        let shot = self.call("Page.captureScreenshot", json!({}));
        let bytes = BASE64_STANDARD.decode(shot["data"].as_str().unwrap());
        let path = format!("{}/{name}.png", env!("CARGO_TARGET_TMPDIR"));
        std::fs::write(path, bytes.unwrap()).unwrap();
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        self.session = None;
        let _ = self.send("Browser.close", json!({}));
        // The pipe closes when Chromium has ended.
        while self.messages.recv_timeout(TIMEOUT).is_ok() {}
        let _ = self.chromium.kill();
        let _ = self.chromium.wait();
    }
}
