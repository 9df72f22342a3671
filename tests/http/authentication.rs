//! API keys, roles, scopes and logins.

use std::fs;

use serde_json::json;

use crate::calls::*;
use crate::support::{Broker, Http, Launcher, Response, assert_contains, wait_until};

const SCOPES: [&str; 4] = ["connections", "publish", "monitoring", "system"];

fn with_keys(keys: &str) -> Launcher {
    Broker::launcher().file("keys", keys).args(&["--api-keys", "keys"])
}

fn stranger(broker: &Broker) -> Http {
    Http::new(broker.http_address())
}

fn password(broker: &Broker) -> String {
    fs::read_to_string(broker.path("ringmq-data/admin-password")).unwrap().trim().into()
}

fn log_in(broker: &Broker, username: &str, password: &str) -> Response {
    stranger(broker).post("/api/v5/login", &json!({"username": username, "password": password}))
}

fn logged_in(broker: &Broker) -> Http {
    let login = log_in(broker, "admin", &password(broker)).json();
    assert_eq!(login["role"], "administrator");
    let mut http = stranger(broker);
    http.authorization = Some(format!("Bearer {}", login["token"].as_str().unwrap()));
    http
}

#[test]
fn bad_credentials_get_401_and_are_not_counted() {
    let broker = with_keys("app:secret").start();
    let call = |http: Http| http.post(REQUEST, &Ask::new("d", "1").0);
    let response = call(stranger(&broker));
    assert_eq!(response.headers["www-authenticate"], "Basic Realm=\"emqx-dashboard\"");
    assert_fails(response, 401, "AUTHORIZATION_HEADER_ERROR");
    for key in
        ["app:wrong", "app:secre", "app:", "other:secret", &format!("admin:{}", password(&broker))]
    {
        assert_fails(call(stranger(&broker).with_key(key)), 401, "BAD_API_KEY_OR_SECRET");
    }
    for (header, code) in [("Basic !", "BAD_API_KEY_OR_SECRET"), ("Bearer a.b", "BAD_TOKEN")] {
        let mut http = stranger(&broker);
        http.authorization = Some(header.into());
        assert_fails(call(http), 401, code);
    }
    assert_settles(&broker, 0, &[]);
    for http in [stranger(&broker).with_key("app:secret"), broker.http(), logged_in(&broker)] {
        assert_fails(call(http), 404, "NO_SUBSCRIBERS");
    }
}

/// The rules are written out here, and every described route is held against them.
#[test]
fn every_route_asks_for_its_role_and_its_scope() {
    let mut keys = String::from("viewer:s:viewer\npublisher:s:publisher\nnone:s:administrator:\n");
    keys.extend(SCOPES.map(|scope| format!("{scope}:s:administrator:{scope}\n")));
    let broker = with_keys(&keys).start();
    let description = stranger(&broker).get("/api/v5/openapi.json").json();
    let mut route_count = 0;
    for (path, methods) in description["paths"].as_object().unwrap() {
        let has = |parts: &[&str]| parts.iter().any(|part| path.contains(part));
        if has(&["/login", "/logout", "/healthz", "/readyz", "v5/status"]) {
            continue;
        }
        let scope = match () {
            () if has(&["/publish", "/request"]) => "publish",
            () if has(&["/clients", "/subscriptions", "/retainer", "_groups", "_queues"]) => {
                "connections"
            }
            () if has(&["/config", "/reload", "/drain"]) => "system",
            () => "monitoring",
        };
        for method in methods.as_object().unwrap().keys().map(|method| method.to_uppercase()) {
            route_count += 1;
            let call = |http: Http| http.call(&method, &path.replace(['{', '}'], ""), "");
            assert_fails(call(stranger(&broker)), 401, "AUTHORIZATION_HEADER_ERROR");
            let roles =
                [("viewer", method == "GET"), ("publisher", scope == "publish"), ("none", false)];
            for (key, is_allowed) in roles.into_iter().chain(SCOPES.map(|own| (own, own == scope)))
            {
                let response = call(stranger(&broker).with_key(&format!("{key}:s")));
                if is_allowed {
                    assert!(![401, 403].contains(&response.status), "{key}: {method} {path}");
                } else {
                    assert_fails(response, 403, "UNAUTHORIZED_ROLE");
                }
            }
        }
    }
    assert_eq!(route_count, 27);
}

#[test]
fn a_logout_ends_its_own_token_only() {
    let broker = Broker::start();
    let (first, second) = (logged_in(&broker), logged_in(&broker));
    let log_out = |http: &Http, name| http.post("/api/v5/logout", &json!({ "username": name }));
    assert_fails(log_out(&broker.http(), "admin"), 401, "API_KEY_NOT_ALLOW");
    assert_fails(log_out(&first, "other"), 401, "WRONG_TOKEN_OR_USERNAME");
    assert_eq!(log_out(&first, "admin").status, 204);
    assert_fails(first.get("/api/v5/stats"), 401, "BAD_TOKEN");
    assert_eq!(second.get("/api/v5/stats").status, 200);
}

#[test]
fn a_token_expires() {
    let broker = Broker::launcher().set("http.token_lifetime=1ms").start();
    let http = logged_in(&broker);
    wait_until("the token to expire", || {
        http.get("/api/v5/stats").json()["code"] == "TOKEN_TIME_OUT"
    });
}

#[test]
fn five_failed_logins_lock_the_right_password_out_but_not_keys_or_tokens() {
    let broker = Broker::start();
    let (earlier, right) = (logged_in(&broker), password(&broker));
    for (user, password) in
        [("admin", "public"), ("admin", ""), ("root", &right), ("", ""), ("a", "b")]
    {
        assert_fails(log_in(&broker, user, password), 401, "BAD_USERNAME_OR_PWD");
    }
    assert_fails(log_in(&broker, "admin", &right), 401, "LOGIN_LOCKED");
    assert_eq!([earlier, broker.http()].map(|http| http.get("/api/v5/stats").status), [200; 2]);
}

#[test]
fn a_reload_takes_up_keys_and_the_password_and_a_bad_file_changes_nothing() {
    let broker = with_keys("old:secret").start();
    let status = |key| stranger(&broker).with_key(key).get("/api/v5/stats").status;
    let reload = || broker.http().call("POST", "/api/v5/reload", "");
    let login = logged_in(&broker);

    broker.write("keys", "new:secret\nbroken\n");
    assert_contains(&assert_fails(reload(), 400, "BAD_CONFIG").to_string(), "keys, line 2");
    assert_eq!([status("old:secret"), status("new:secret")], [200, 401]);
    broker.write("keys", "\u{feff}new:secret \r\n\r\n");
    assert_eq!(reload().status, 204);
    assert_eq!([status("old:secret"), status("new:secret")], [401, 200]);
    assert_eq!(login.get("/api/v5/stats").status, 200);

    broker.write("ringmq-data/admin-password", "a new one\r\n");
    assert_eq!(reload().status, 204);
    assert_fails(login.get("/api/v5/stats"), 401, "BAD_TOKEN");
    assert_eq!(log_in(&broker, "admin", "a new one").status, 200);
}

#[test]
fn the_log_says_where_the_credentials_are_and_never_what() {
    let broker = with_keys("app:hunter2").start();
    let token = logged_in(&broker).authorization.unwrap();
    log_in(&broker, "admin", "hunter2");
    let (log, key) =
        (broker.log(), fs::read_to_string(broker.path("ringmq-data/api-key")).unwrap());
    assert_contains(&log, "ringmq-data/api-key");
    assert_contains(&log, "ringmq-data/admin-password");
    for secret in
        [key.trim().split_once(':').unwrap().1, &password(&broker), &token[7..], "hunter2"]
    {
        assert!(!log.contains(secret), "{log}");
    }
}
