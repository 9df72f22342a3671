//! HTTP/1.1 as callers use it, and the limits on those who misuse it.

use std::io::{BufReader, Read, Write};
use std::net::TcpStream;
use std::thread;

use crate::calls::*;
use crate::support::{Broker, Response, open_socket, wait_until};

struct Connection(BufReader<TcpStream>);

impl Connection {
    fn open(broker: &Broker) -> Self {
        Self(BufReader::new(open_socket(broker.http_address())))
    }

    fn write(&mut self, text: &str) -> &mut Self {
        self.0.get_mut().write_all(text.as_bytes()).unwrap();
        self
    }

    fn response(&mut self) -> Response {
        Response::read(&mut self.0)
    }

    #[track_caller]
    fn expect_close(&mut self) {
        assert_eq!(self.0.read(&mut [0]).unwrap(), 0);
    }
}

/// The head of an authenticated POST, with these further lines.
fn head(broker: &Broker, path: &str, lines: &str) -> String {
    let authorization = broker.http().authorization.unwrap();
    format!("POST {path} HTTP/1.1\r\nHost: h\r\nAuthorization: {authorization}\r\n{lines}\r\n\r\n")
}

#[test]
fn one_connection_carries_many_calls_also_pipelined_and_after_failures() {
    let broker = Broker::start();
    let mut device = device(&broker, "d");
    let mut connection = Connection::open(&broker);
    let request =
        |topic, id| broker.http().request("POST", REQUEST, &Ask::new(topic, id).0.to_string());
    for _ in 0..5 {
        connection.write(&[request("d", "1"), request("nobody", "2"), request("d", "3")].concat());
        echo(&mut device);
        echo(&mut device);
        assert_eq!(payload_of(&connection.response().json()), "1");
        assert_fails(connection.response(), 404, "NO_SUBSCRIBERS");
        assert_eq!(payload_of(&connection.response().json()), "3");
    }
}

#[test]
fn a_hang_up_is_noticed_behind_a_pipelined_request_which_is_then_not_sent() {
    let broker = Broker::start();
    let mut device = device(&broker, "d");
    let ask = Ask::new("d", "1").0.to_string();
    let mut connection = Connection::open(&broker);
    connection.write(&broker.http().request("POST", REQUEST, &ask).repeat(2));
    device.receive();
    drop(connection);
    assert_settles(&broker, 0, &[("timeout", 1)]);
    assert_eq!(device.take_arrived(), []);
}

/// A connection starts on the gateway's shortcut, and any other request hands it to hyper.
#[test]
fn a_sync_request_is_answered_alike_on_a_new_connection_and_after_another_request() {
    let broker = Broker::launcher().set("http.max_header_size=1KB").start();
    let mut device = device(&broker, "d");
    let body = Ask::new("d", "1").0.to_string();
    let length = format!("Content-Length: {}", body.len());
    let plain = |lines: &str| head(&broker, REQUEST, lines) + &body;
    for (request, status) in [
        (plain(&length), 200),
        (plain(&format!("{}\r\nConnection: Keep-Alive", length.to_uppercase())), 200),
        (plain(&format!("{length}\r\nConnection: close")), 200),
        (plain(&format!("{length}\r\nAuthorization: Basic eDp5")), 200),
        (plain(&length).replace("HTTP/1.1", "HTTP/1.0"), 200),
        (plain(&length).replace("\"d\"", "\"e\""), 404),
        (plain(&length).replace("topic", "tonic"), 400),
        (plain(&length).replace("Basic ", "Basic AAAA"), 401),
        (plain(&length).replace("POST", "PUT"), 405),
        (plain(&length.replace(": ", ": +")), 400),
        (plain(&format!("Content-Length: 1\r\n{length}")), 400),
        (plain(&format!("{length}\r\nTransfer-Encoding: gzip")), 400),
        (plain(&format!("{length}\r\nOrigin: null")), 415),
        (plain(&format!("{length}\r\nPadding: {}", "x".repeat(1024))), 431),
    ] {
        let [first, later] = [false, true].map(|is_later| {
            let mut connection = Connection::open(&broker);
            if is_later {
                connection.write("GET /status HTTP/1.1\r\n\r\n").response();
            }
            connection.write(&request);
            if status == 200 {
                echo(&mut device);
            }
            let Response { status, mut headers, body } = connection.response();
            (status, headers.remove("date").map(|date| date.len()), headers, body)
        });
        assert_eq!((first.0, &first), (status, &later), "{request}");
    }
}

#[test]
fn a_request_may_be_cut_anywhere_and_the_next_may_come_while_it_waits() {
    let broker = Broker::start();
    let mut device = device(&broker, "d");
    let request = broker.http().request("POST", REQUEST, &Ask::new("d", "1").0.to_string());
    for cut in (1..request.len()).step_by(7).chain([request.find('{').unwrap()]) {
        let mut connection = Connection::open(&broker);
        connection.write(&request[..cut]);
        device.ping();
        connection.write(&request[cut..]);
        let first = device.receive();
        connection.write(&request);
        device.publish(reply_to(&first, "first"));
        echo(&mut device);
        assert_eq!([(); 2].map(|()| payload_of(&connection.response().json())), ["first", "1"]);
    }
}

#[test]
fn large_bodies_and_replies_pass_whole_on_one_connection_also_pipelined() {
    let broker = Broker::launcher().set("sync_request.max_payload_size=900KB").start();
    let mut device = device(&broker, "d");
    for request_count in [1, 3] {
        let mut connection = Connection::open(&broker);
        for size in [3_071, 3_072, 3_073, 65_000, 1, 800_000, 2] {
            let text: String = ('a'..='w').cycle().take(size).collect();
            let ask = Ask::new("d", "1").with("payload", text.as_str()).0.to_string();
            let requests = broker.http().request("POST", REQUEST, &ask).repeat(request_count);
            let mut writer = connection.0.get_ref().try_clone().unwrap();
            let writing = thread::spawn(move || writer.write_all(requests.as_bytes()));
            for _ in 0..request_count {
                let request = device.receive();
                assert!(request.payload == text.as_bytes(), "the request of {size} bytes");
                device.publish(reply_to(&request, &text));
                assert!(payload_of(&connection.response().json()) == text, "{size} bytes");
            }
            writing.join().unwrap().unwrap();
        }
    }
}

#[test]
fn a_chunked_body_with_curls_content_type_may_arrive_byte_by_byte() {
    let broker = Broker::start();
    let mut device = device(&broker, "d");
    let lines = "Transfer-Encoding: chunked\r\nContent-Type: application/x-www-form-urlencoded";
    let mut request = head(&broker, REQUEST, lines);
    for chunk in Ask::new("d", "1").0.to_string().as_bytes().chunks(10) {
        request += &format!("{:x}\r\n{}\r\n", chunk.len(), str::from_utf8(chunk).unwrap());
    }
    let mut connection = Connection::open(&broker);
    for character in (request + "0\r\n\r\n").chars() {
        connection.write(&character.to_string());
    }
    echo(&mut device);
    assert_eq!(payload_of(&connection.response().json()), "1");
}

#[test]
fn a_body_is_asked_for_only_after_authentication() {
    let broker = Broker::start();
    let body = Ask::new("d", "1").0.to_string();
    let lines = format!("Expect: 100-continue\r\nContent-Length: {}", body.len());
    let mut connection = Connection::open(&broker);
    assert_eq!(connection.write(&head(&broker, REQUEST, &lines)).response().status, 100);
    assert_fails(connection.write(&body).response(), 404, "NO_SUBSCRIBERS");

    let stranger = format!("POST {REQUEST} HTTP/1.1\r\nHost: h\r\n{lines}\r\n\r\n");
    assert_fails(connection.write(&stranger).response(), 401, "AUTHORIZATION_HEADER_ERROR");
}

#[test]
fn an_oversize_body_is_refused_whether_announced_or_chunked() {
    let broker = Broker::launcher().set("http.max_body_size=1KB").start();
    let refusal = |path, lines, body: &str| {
        Connection::open(&broker).write(&(head(&broker, path, lines) + body)).response()
    };
    let chunks = format!("400\r\n{}\r\n1\r\n \r\n", " ".repeat(1024));
    let publish = "/api/v5/publish";
    assert_fails(refusal(publish, "Content-Length: 1025", ""), 413, "PAYLOAD_TOO_LARGE");
    assert_fails(refusal(publish, "Transfer-Encoding: chunked", &chunks), 413, "PAYLOAD_TOO_LARGE");
    assert_fails(refusal("/api/v5/login", "Content-Length: 5000", ""), 413, "PAYLOAD_TOO_LARGE");
    assert_fails(refusal(REQUEST, "Content-Length: 99999999999", ""), 400, "BAD_REQUEST");
    assert_settles(&broker, 0, &[("bad_request", 1)]);

    let largest = format!("{:1024}", r#"{"topic":"t","payload":""}"#);
    assert_eq!(broker.http().call("POST", publish, &largest).status, 202);
}

#[test]
fn a_caller_that_sends_all_of_an_oversize_body_first_still_reads_the_refusal() {
    let broker = Broker::start();
    let ask = Ask::new("d", "1").with("payload", "x".repeat(12 << 20));
    assert_fails(ask.call(&broker), 400, "BAD_REQUEST");
}

#[test]
fn oversize_headers_get_431_and_other_protocols_400() {
    let broker = Broker::start();
    let with_padding = |size| {
        let request = format!("GET /status HTTP/1.1\r\nPadding: {}\r\n\r\n", "x".repeat(size));
        Connection::open(&broker).write(&request).response().status
    };
    assert_eq!([with_padding(16_000), with_padding(17_000)], [200, 431]);
    let mut connection = Connection::open(&broker);
    assert_eq!(connection.write("\x10\x0c\0\x04MQTT\x04\x02\0\0\0\0").response().status, 400);
    connection.expect_close();
}

#[test]
fn slow_senders_are_closed_while_an_idle_connection_and_a_waiting_call_are_not() {
    let broker = Broker::launcher().set("http.read_timeout=4s").start();
    let mut device = device(&broker, "d");
    let status = "GET /status HTTP/1.1\r\n\r\n";
    let waiting = Ask::new("d", "1").send(&broker);
    let [mut idle, mut dripping] = [(); 2].map(|()| {
        let mut connection = Connection::open(&broker);
        assert_eq!(connection.write(status).response().status, 200);
        connection
    });
    let [mut silent, mut slow_body, mut slow_http2] = [(); 3].map(|()| Connection::open(&broker));
    slow_body.write(&(head(&broker, REQUEST, "Content-Length: 100") + "{"));
    slow_http2.write("PRI * HTTP/2.0\r\n");

    dripping.write("GET /status HTTP/1.1\r\nPadding: ");
    wait_until("the dripping sender to be closed", || {
        dripping.0.get_mut().write_all(b"x").is_err()
    });
    silent.expect_close();
    assert_fails(slow_body.response(), 408, "REQUEST_TIMEOUT");
    slow_body.expect_close();
    slow_http2.0.read_to_end(&mut Vec::new()).unwrap();

    assert_eq!(idle.write(status).response().status, 200);
    echo(&mut device);
    assert_eq!(waiting.reply(), "1");
}

#[test]
fn an_idle_connection_is_closed_in_the_end() {
    let broker = Broker::launcher().set("http.idle_timeout=100ms").start();
    let mut connection = Connection::open(&broker);
    assert_eq!(connection.write("GET /status HTTP/1.1\r\n\r\n").response().status, 200);
    connection.expect_close();
}

#[test]
fn unknown_paths_and_methods_are_told_apart() {
    let broker = Broker::start();
    let refusal = assert_fails(broker.http().get("/api/v5/nothing"), 404, "NOT_FOUND");
    assert_eq!(refusal["message"], "Request Path Not Found");
    let response = broker.http().get(REQUEST);
    assert_eq!((response.status, response.headers["allow"].as_str()), (405, "POST"));
    assert_fails(broker.http().get("/api/v5/clients/%ff"), 400, "BAD_REQUEST");
    let response = broker.http().call("HEAD", "/healthz", "");
    assert_eq!((response.status, response.body.as_str()), (200, ""));
}

#[test]
fn another_sites_form_cannot_use_a_key_that_the_browser_remembers() {
    let broker = Broker::start();
    let post = |content_type| {
        let body = r#"{"topic":"t","payload":""}"#;
        let lines = format!(
            "Origin: null\r\nContent-Type: {content_type}\r\nContent-Length: {}",
            body.len()
        );
        Connection::open(&broker)
            .write(&(head(&broker, "/api/v5/publish", &lines) + body))
            .response()
    };
    assert_fails(post("text/plain"), 415, "UNSUPPORTED_MEDIA_TYPE");
    assert_eq!(post("application/json").status, 202);
}
