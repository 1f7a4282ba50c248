"""Takes confluent-kafka through secured listeners; ../doc.go gives the protocol."""

import json
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from typing import TypedDict

from confluent_kafka import Consumer, KafkaError, KafkaException, Producer


class Attempt(TypedDict):
    """One way in."""

    topic: str
    address: str
    protocol: str
    authority: str
    certificate: str
    mechanism: str
    user: str
    password: str
    tokenUrl: str


def _settings(attempt: Attempt) -> dict[str, str]:
    settings = {
        "bootstrap.servers": attempt["address"],
        "security.protocol": attempt["protocol"],
        "ssl.ca.location": attempt["authority"],
        "ssl.certificate.location": attempt["certificate"],
        "ssl.key.location": attempt["certificate"],
        "sasl.mechanism": attempt["mechanism"],
    }
    if attempt["mechanism"] == "OAUTHBEARER":
        settings |= {
            "sasl.oauthbearer.method": "oidc",
            "sasl.oauthbearer.token.endpoint.url": attempt["tokenUrl"],
            "sasl.oauthbearer.client.id": attempt["user"],
            "sasl.oauthbearer.client.secret": attempt["password"],
        }
    else:
        settings |= {"sasl.username": attempt["user"], "sasl.password": attempt["password"]}
    return {name: value for name, value in settings.items() if value}


def _write(attempt: Attempt) -> None:
    reports: list[KafkaError | None] = []
    producer = Producer({**_settings(attempt), "error_cb": reports.append})
    topic = attempt["topic"]
    producer.produce(topic, topic.encode(), on_delivery=lambda error, _: reports.append(error))
    while not reports:
        producer.poll(0.1)
    if reports[0] is not None:
        raise KafkaException(reports[0])


def _read(attempt: Attempt) -> str:
    group = {"group.id": attempt["topic"], "auto.offset.reset": "earliest"}
    with closing(Consumer({**_settings(attempt), **group})) as consumer:
        consumer.subscribe([attempt["topic"]])
        while (message := consumer.poll(1)) is None:
            pass
        if message.error() is not None:
            raise KafkaException(message.error())
        return (message.value() or b"").decode()


def _make(attempt: Attempt) -> dict[str, str]:
    try:
        _write(attempt)
        return {"topic": attempt["topic"], "value": _read(attempt)}
    except KafkaException as error:
        return {"topic": attempt["topic"], "error": str(error)}


def main() -> None:
    """Make all attempts side by side."""
    attempts: list[Attempt] = json.load(sys.stdin)
    with ThreadPoolExecutor(len(attempts)) as pool:
        for outcome in pool.map(_make, attempts):
            print(json.dumps(outcome))


if __name__ == "__main__":
    main()
