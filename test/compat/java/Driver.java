import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.IOException;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.Future;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.clients.producer.RecordMetadata;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.errors.WakeupException;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/** Drives Apache Kafka's Java client; ../doc.go gives the protocol. */
public final class Driver {
  private static final ObjectMapper JSON = new ObjectMapper();

  record Header(String key, byte[] value) {}

  record Sample(byte[] key, byte[] value, List<Header> headers, long timestamp) {
    Sample {
      headers = headers == null ? List.of() : headers;
    }
  }

  record Load(String topic, int partition, String codec, List<List<Sample>> batches) {}

  record Partition(String topic, int partition) {}

  record Fetched(
      String topic,
      int partition,
      long offset,
      byte[] key,
      byte[] value,
      List<Header> headers,
      long timestamp) {}

  private Driver() {}

  /** Takes "write", "read" or "join", the broker's address, and what joining needs. */
  public static void main(String[] args)
      throws IOException, ExecutionException, InterruptedException {
    switch (args[0]) {
      case "write" -> {
        for (Load load : JSON.readValue(System.in, Load[].class)) {
          write(args[1], load);
        }
      }
      case "read" -> read(args[1], JSON.readValue(System.in, Partition[].class));
      case "join" -> join(args[1], args[2], args[3], args[4]);
      default -> throw new IllegalArgumentException("want write, read or join, got " + args[0]);
    }
  }

  private static void write(String address, Load load)
      throws ExecutionException, InterruptedException {
    Map<String, Object> config =
        Map.of(
            "bootstrap.servers", address,
            "compression.type", load.codec(),
            // With these two a batch leaves only at a flush.
            "batch.size", 1 << 20,
            "linger.ms", 60_000);
    try (var producer =
        new KafkaProducer<>(config, new ByteArraySerializer(), new ByteArraySerializer())) {
      for (List<Sample> batch : load.batches()) {
        List<Future<RecordMetadata>> results = new ArrayList<>();
        for (Sample sample : batch) {
          var outgoing =
              new ProducerRecord<>(
                  load.topic(), load.partition(), sample.timestamp(), sample.key(), sample.value());
          sample.headers().forEach(header -> outgoing.headers().add(header.key(), header.value()));
          results.add(producer.send(outgoing));
        }
        producer.flush();
        for (Future<RecordMetadata> result : results) {
          result.get();
        }
      }
    }
  }

  private static void read(String address, Partition[] wanted) throws IOException {
    List<TopicPartition> partitions =
        Arrays.stream(wanted).map(p -> new TopicPartition(p.topic(), p.partition())).toList();
    Map<String, Object> config = Map.of("bootstrap.servers", address, "auto.offset.reset", "none");
    try (var consumer =
        new KafkaConsumer<>(config, new ByteArrayDeserializer(), new ByteArrayDeserializer())) {
      consumer.assign(partitions);
      consumer.seekToBeginning(partitions);
      Map<TopicPartition, Long> ends = consumer.endOffsets(partitions);
      while (partitions.stream().anyMatch(p -> consumer.position(p) < ends.get(p))) {
        for (ConsumerRecord<byte[], byte[]> incoming : consumer.poll(Duration.ofSeconds(1))) {
          print(incoming);
        }
      }
    }
  }

  private static void join(String address, String group, String topic, String protocol) {
    Map<String, Object> config = new HashMap<>();
    config.put("bootstrap.servers", address);
    config.put("group.id", group);
    config.put("group.protocol", protocol);
    config.put("auto.offset.reset", "earliest");
    config.put("auto.commit.interval.ms", 100);
    if ("classic".equals(protocol)) {
      config.put("session.timeout.ms", 6000);
      config.put("heartbeat.interval.ms", 300);
    }
    var left = new CompletableFuture<Void>();
    try (var consumer =
        new KafkaConsumer<>(config, new ByteArrayDeserializer(), new ByteArrayDeserializer())) {
      Runnable leave =
          () -> {
            consumer.wakeup();
            left.join();
          };
      Runtime.getRuntime().addShutdownHook(new Thread(leave));
      consumer.subscribe(List.of(topic));
      while (true) {
        for (ConsumerRecord<byte[], byte[]> incoming : consumer.poll(Duration.ofMillis(100))) {
          System.out.println(incoming.partition() + " " + incoming.offset());
        }
      }
    } catch (WakeupException expected) {
      System.out.flush();
    } finally {
      left.complete(null);
    }
  }

  private static void print(ConsumerRecord<byte[], byte[]> incoming) throws IOException {
    List<Header> headers = new ArrayList<>();
    incoming.headers().forEach(header -> headers.add(new Header(header.key(), header.value())));
    var fetched =
        new Fetched(
            incoming.topic(),
            incoming.partition(),
            incoming.offset(),
            incoming.key(),
            incoming.value(),
            headers,
            incoming.timestamp());
    // As bytes, because System.out would encode text for the locale.
    System.out.write(JSON.writeValueAsBytes(fetched));
    System.out.println();
  }
}
