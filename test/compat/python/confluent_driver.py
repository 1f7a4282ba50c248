"""Drives confluent-kafka, which bundles a current librdkafka."""

from collections.abc import Iterator
from contextlib import closing
from typing import cast

from confluent_kafka import (
    OFFSET_BEGINNING,
    Consumer,
    KafkaError,
    KafkaException,
    Message,
    Producer,
    TopicPartition,
)

from driver import Fetched, Load, Membership, Partition, Record, run


def write(address: str, load: Load) -> None:
    """Write each batch as one, idempotently."""
    producer = Producer(
        {
            "bootstrap.servers": address,
            "compression.type": load.codec,
            "enable.idempotence": True,
            "linger.ms": 60_000,  # a batch leaves only at a flush
        }
    )
    # Records for a topic not yet known are moved to their partition one by one, racing the flush.
    producer.list_topics(load.partition.topic)
    for batch in load.batches:
        for record in batch:
            producer.produce(
                load.partition.topic,
                partition=load.partition.number,
                key=record.key,
                value=record.value,
                headers=list(record.headers),
                timestamp=record.timestamp_ms,
                on_delivery=_raise_if_failed,
            )
        producer.flush()


def _raise_if_failed(error: KafkaError | None, _: Message) -> None:
    if error is not None:
        raise KafkaException(error)


def read(address: str, partitions: list[Partition]) -> Iterator[Fetched]:
    """Read each partition until librdkafka reports its end."""
    consumer = Consumer(
        {
            "bootstrap.servers": address,
            "group.id": "unused",  # required, though nothing joins it or commits to it
            "enable.auto.commit": False,
            "enable.partition.eof": True,
            "auto.offset.reset": "error",
            "check.crcs": True,
        }
    )
    with closing(consumer):
        consumer.assign([TopicPartition(p.topic, p.number, OFFSET_BEGINNING) for p in partitions])
        unfinished = set(partitions)
        while unfinished:
            message = consumer.poll()
            if message is None:
                continue
            partition = Partition(cast("str", message.topic()), cast("int", message.partition()))
            error = message.error()
            if error is None:
                yield Fetched(partition, cast("int", message.offset()), _record(message))
            elif error.code() == KafkaError._PARTITION_EOF:
                unfinished.discard(partition)
            else:
                raise KafkaException(error)


def join(address: str, membership: Membership) -> Iterator[tuple[int, int]]:
    """Give the partition and offset of each record, as a member of a group."""
    classic = {
        "session.timeout.ms": 6000,
        "heartbeat.interval.ms": 300,
        "partition.assignment.strategy": "cooperative-sticky",
    }
    consumer = Consumer(
        {
            "bootstrap.servers": address,
            "group.id": membership.group,
            "group.protocol": membership.protocol,
            "auto.offset.reset": "earliest",
            "auto.commit.interval.ms": 100,
            **(classic if membership.protocol == "classic" else {}),
        }
    )
    with closing(consumer):
        consumer.subscribe([membership.topic])
        while not membership.leave.is_set():
            message = consumer.poll(0.1)
            if message is None:
                continue
            error = message.error()
            if error is None:
                yield cast("int", message.partition()), cast("int", message.offset())
            elif error.fatal():
                raise KafkaException(error)


def _record(message: Message) -> Record:
    # The declared type also covers the forms that a producer may pass in.
    headers = cast("list[tuple[str, bytes | None]]", message.headers() or [])
    _, timestamp_ms = message.timestamp()
    return Record(message.key(), message.value(), headers, timestamp_ms)


if __name__ == "__main__":
    run(write, read, join)
