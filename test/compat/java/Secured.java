import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.IOException;
import java.time.Duration;
import java.util.Arrays;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ExecutionException;
import java.util.stream.Collectors;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.KafkaException;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/** Takes Apache Kafka's Java client through secured listeners; ../doc.go gives the protocol. */
public final class Secured {
  private static final ObjectMapper JSON = new ObjectMapper();
  private static final String SECURITY = "org.apache.kafka.common.security.";

  record Attempt(
      String topic,
      String address,
      String protocol,
      String authority,
      String certificate,
      String mechanism,
      String user,
      String password,
      String tokenUrl,
      int renewals) {}

  record Outcome(String topic, String value, String error) {}

  private Secured() {}

  /** Makes all attempts side by side. */
  public static void main(String[] args) throws IOException {
    List<Attempt> attempts = Arrays.asList(JSON.readValue(System.in, Attempt[].class));
    System.setProperty(
        "org.apache.kafka.sasl.oauthbearer.allowed.urls",
        attempts.stream().map(Attempt::tokenUrl).distinct().collect(Collectors.joining(",")));
    var outcomes =
        attempts.stream()
            .map(a -> CompletableFuture.supplyAsync(() -> make(a), job -> new Thread(job).start()))
            .toList();
    for (var outcome : outcomes) {
      System.out.println(JSON.writeValueAsString(outcome.join()));
    }
  }

  private static Outcome make(Attempt attempt) {
    try {
      return new Outcome(attempt.topic(), read(attempt, write(attempt)), "");
    } catch (ExecutionException | InterruptedException | KafkaException e) {
      return new Outcome(attempt.topic(), "", e + ", caused by " + e.getCause());
    }
  }

  private static Map<String, Object> settings(Attempt attempt) {
    Map<String, Object> config = new HashMap<>();
    config.put("bootstrap.servers", attempt.address());
    config.put("security.protocol", attempt.protocol());
    if (!attempt.authority().isEmpty()) {
      config.put("ssl.truststore.type", "PEM");
      config.put("ssl.truststore.location", attempt.authority());
    }
    if (!attempt.certificate().isEmpty()) {
      config.put("ssl.keystore.type", "PEM");
      config.put("ssl.keystore.location", attempt.certificate());
    }
    if (attempt.mechanism().isEmpty()) {
      return config;
    }
    String module = attempt.mechanism().equals("PLAIN") ? "plain.Plain" : "scram.Scram";
    String options = " username=\"%s\" password=\"%s\"".formatted(attempt.user(), attempt.password());
    if (attempt.mechanism().equals("OAUTHBEARER")) {
      module = "oauthbearer.OAuthBearer";
      options = "";
      config.put("sasl.login.callback.handler.class", SECURITY + module + "LoginCallbackHandler");
      config.put("sasl.oauthbearer.token.endpoint.url", attempt.tokenUrl());
      config.put("sasl.oauthbearer.client.credentials.client.id", attempt.user());
      config.put("sasl.oauthbearer.client.credentials.client.secret", attempt.password());
    }
    config.put("sasl.mechanism", attempt.mechanism());
    config.put("sasl.jaas.config", SECURITY + module + "LoginModule required" + options + ";");
    return config;
  }

  /** Returns the number of records written. */
  private static int write(Attempt attempt) throws ExecutionException, InterruptedException {
    var config = settings(attempt);
    config.put("linger.ms", 50); // paces the wait for renewals
    try (var producer = new KafkaProducer<>(config, new StringSerializer(), new StringSerializer())) {
      int written = 0;
      do {
        producer.send(new ProducerRecord<>(attempt.topic(), attempt.topic())).get();
        written++;
      } while (metric(producer, "successful-reauthentication-total") < attempt.renewals());
      if (metric(producer, "failed-reauthentication-total") > 0) {
        throw new KafkaException("a repeated login failed");
      }
      return written;
    }
  }

  private static double metric(KafkaProducer<String, String> producer, String name) {
    return producer.metrics().values().stream()
        .filter(metric -> metric.metricName().name().equals(name))
        .mapToDouble(metric -> (Double) metric.metricValue())
        .findFirst()
        .orElseThrow();
  }

  /** Returns the last of so many records. */
  private static String read(Attempt attempt, int count) {
    var config = settings(attempt);
    config.put("group.id", attempt.topic());
    config.put("auto.offset.reset", "earliest");
    try (var consumer =
        new KafkaConsumer<>(config, new StringDeserializer(), new StringDeserializer())) {
      consumer.subscribe(List.of(attempt.topic()));
      while (true) {
        for (var fetched : consumer.poll(Duration.ofSeconds(1))) {
          if (fetched.offset() == count - 1) {
            return fetched.value();
          }
        }
      }
    }
  }
}
