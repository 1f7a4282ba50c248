"""Ends transactions in each way with librdkafka, which names their partitions and groups itself.

Takes the brokers' addresses, a topic and a group. A record's value says how its transaction ends.
"""

import sys
from contextlib import closing

from confluent_kafka import Consumer, KafkaError, KafkaException, Producer, TopicPartition


def main(seeds: str, topic: str, group: str) -> None:
    """Give the nth transaction a record in partitions 0 and 1, and the offset n for the group."""
    with closing(Consumer({"bootstrap.servers": seeds, "group.id": group})) as consumer:
        membership = consumer.consumer_group_metadata()

    def start() -> Producer:
        producer = Producer({"bootstrap.servers": seeds, "transactional.id": "librdkafka"})
        producer.list_topics(topic)  # or it looks for the topic only once a second
        producer.init_transactions()
        return producer

    def fill(producer: Producer, value: str, offset: int) -> Producer:
        producer.begin_transaction()
        for partition in (0, 1):
            producer.produce(topic, value=value, partition=partition)
        producer.send_offsets_to_transaction([TopicPartition(topic, 0, offset)], membership)
        producer.flush()
        return producer

    first = start()
    fill(first, "committed", 1).commit_transaction()
    fill(first, "aborted", 2).abort_transaction()
    fill(first, "fenced", 3)
    second = start()
    try:
        first.commit_transaction()
    except KafkaException as failure:
        if failure.args[0].code() != KafkaError._FENCED:
            raise
    else:
        sys.exit("a fenced producer committed")
    fill(second, "committed again", 4).commit_transaction()
    fill(second, "aborted again", 5).abort_transaction()


if __name__ == "__main__":
    main(*sys.argv[1:])
