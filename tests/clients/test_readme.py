"""The README's first commands, as they stand but for the ports and the way to the binaries."""

import base64
import json
import shlex

from support import BINARY, PATIENCE, REPOSITORY, Broker, code_blocks, run


def test_the_first_screen_works(processes, tmp_path):
    start, subscribe, publish, device, request = code_blocks("README.md", "sh")[:5]
    serve, test = (shlex.split(line, comments=True) for line in start.splitlines())
    assert serve[:5] == ["cargo", "run", "--release", "--", "serve"]
    assert f"\n{shlex.join(test)}\n" in (REPOSITORY / ".ci/run").read_text()
    broker = Broker.start(processes, tmp_path, *serve[5:])

    def shell(block):
        port = broker.ports["tcp"]
        for written, meant in [
            (" -V 5 ", f" -V 5 -h 127.0.0.1 -p {port} "),
            ("cargo run --release --bin ringmq-bench --", f"'{BINARY}-bench' --mqtt 127.0.0.1:{port}"),
        ]:
            block = block.replace(written, meant)
        return "sh", "-ec", broker.localise(block)

    def start_in_background(block):
        return processes.start(*shell("exec " + block.removesuffix(" &\n")))

    subscriber = start_in_background(subscribe)
    broker.wait_for_subscriptions(1)
    run(*shell(publish))
    assert subscriber.communicate(timeout=PATIENCE)[0] == "21.5\n"
    broker.wait_for_subscriptions(0)

    start_in_background(device)
    broker.wait_for_subscriptions(1)
    answer = json.loads(run(*shell(request), cwd=tmp_path))
    assert answer == json.loads(code_blocks("README.md", "json")[0])
    assert base64.b64decode(answer["response"]["payload"]) == b'{"result":"ok"}'
