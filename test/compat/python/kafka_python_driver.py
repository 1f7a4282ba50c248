"""Drives kafka-python, a client that shares no code with any other."""

from collections.abc import Iterator
from contextlib import closing

from kafka import KafkaConsumer, KafkaProducer, TopicPartition

from driver import Fetched, Load, Membership, Partition, Record, run


def write(address: str, load: Load) -> None:
    """Write each batch as one."""
    producer = KafkaProducer(
        bootstrap_servers=address,
        compression_type=None if load.codec == "none" else load.codec,
        # With these two a batch leaves only at a flush.
        batch_size=1 << 20,
        linger_ms=60_000,
    )
    with closing(producer):
        for batch in load.batches:
            results = [
                producer.send(
                    load.partition.topic,
                    partition=load.partition.number,
                    key=record.key,
                    value=record.value,
                    headers=record.headers,
                    timestamp_ms=record.timestamp_ms,
                )
                for record in batch
            ]
            producer.flush()
            for result in results:
                result.get()


def read(address: str, partitions: list[Partition]) -> Iterator[Fetched]:
    """Read each partition up to the end offset that the broker lists."""
    assigned = [TopicPartition(p.topic, p.number) for p in partitions]
    with closing(KafkaConsumer(bootstrap_servers=address, auto_offset_reset="none")) as consumer:
        consumer.assign(assigned)
        consumer.seek_to_beginning()
        ends = consumer.end_offsets(assigned)
        while any(consumer.position(p) < ends[p] for p in assigned):
            for messages in consumer.poll(timeout_ms=1000).values():
                for m in messages:
                    record = Record(m.key, m.value, m.headers, m.timestamp)
                    yield Fetched(Partition(m.topic, m.partition), m.offset, record)


def join(address: str, membership: Membership) -> Iterator[tuple[int, int]]:
    """Give the partition and offset of each record, as a member of a classic group."""
    consumer = KafkaConsumer(
        membership.topic,
        bootstrap_servers=address.split(","),
        group_id=membership.group,
        auto_offset_reset="earliest",
        auto_commit_interval_ms=100,
        session_timeout_ms=6000,
        heartbeat_interval_ms=300,
    )
    with closing(consumer):
        # A member that joins before it has the topic's metadata joins again once that
        # arrives. If a poll times out meanwhile, kafka-python never applies the result.
        consumer.partitions_for_topic(membership.topic)
        while not membership.leave.is_set():
            for messages in consumer.poll(timeout_ms=100).values():
                for m in messages:
                    yield m.partition, m.offset


if __name__ == "__main__":
    run(write, read, join)
