"""The part of a driver that is the same for both Python clients; ../doc.go gives the protocol."""

import base64
import json
import signal
import sys
import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple, NotRequired, TypedDict


class Partition(NamedTuple):
    """One partition of a topic."""

    topic: str
    number: int


@dataclass(frozen=True)
class Record:
    """One Kafka record. None is Kafka's null."""

    key: bytes | None
    value: bytes | None
    headers: list[tuple[str, bytes | None]]
    timestamp_ms: int


@dataclass(frozen=True)
class Load:
    """What to write to one partition, a batch at a time."""

    partition: Partition
    codec: str
    batches: list[list[Record]]


@dataclass(frozen=True)
class Fetched:
    """A record and the place where the client found it."""

    partition: Partition
    offset: int
    record: Record


@dataclass(frozen=True)
class Membership:
    """What to join, until told to leave."""

    group: str
    topic: str
    protocol: str
    leave: threading.Event


class _HeaderJSON(TypedDict):
    key: str
    value: str | None


class _RecordJSON(TypedDict):
    key: str | None
    value: str | None
    headers: NotRequired[list[_HeaderJSON]]
    timestamp: int


def _decode(text: str | None) -> bytes | None:
    return None if text is None else base64.b64decode(text)


def _encode(data: bytes | None) -> str | None:
    return None if data is None else base64.b64encode(data).decode()


def _parse(record: _RecordJSON) -> Record:
    headers = [(h["key"], _decode(h["value"])) for h in record.get("headers", [])]
    return Record(_decode(record["key"]), _decode(record["value"]), headers, record["timestamp"])


def _format(fetched: Fetched) -> str:
    record = fetched.record
    return json.dumps(
        {
            "topic": fetched.partition.topic,
            "partition": fetched.partition.number,
            "offset": fetched.offset,
            "key": _encode(record.key),
            "value": _encode(record.value),
            "headers": [{"key": key, "value": _encode(value)} for key, value in record.headers],
            "timestamp": record.timestamp_ms,
        }
    )


def run(
    write: Callable[[str, Load], None],
    read: Callable[[str, list[Partition]], Iterable[Fetched]],
    join: Callable[[str, Membership], Iterable[tuple[int, int]]],
) -> None:
    """Do what the command line and standard input ask, with one client's functions."""
    match sys.argv[1:]:
        case ["write", address]:
            for load in json.load(sys.stdin.buffer):
                partition = Partition(load["topic"], load["partition"])
                batches = [[_parse(record) for record in batch] for batch in load["batches"]]
                write(address, Load(partition, load["codec"], batches))
        case ["read", address]:
            wanted = [Partition(p["topic"], p["partition"]) for p in json.load(sys.stdin.buffer)]
            for fetched in read(address, wanted):
                print(_format(fetched))
        case ["join", address, group, topic, protocol]:
            membership = Membership(group, topic, protocol, threading.Event())
            signal.signal(signal.SIGTERM, lambda *_: membership.leave.set())
            for number, offset in join(address, membership):
                print(number, offset, flush=True)
        case _:
            sys.exit(f"usage: {sys.argv[0]} write|read|join HOST:PORT [GROUP TOPIC PROTOCOL]")
