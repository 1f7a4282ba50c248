import java.util.HashMap;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;
import org.springframework.context.annotation.AnnotationConfigApplicationContext;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Configuration;
import org.springframework.kafka.annotation.BackOff;
import org.springframework.kafka.annotation.EnableKafka;
import org.springframework.kafka.annotation.KafkaListener;
import org.springframework.kafka.annotation.RetryableTopic;
import org.springframework.kafka.config.ConcurrentKafkaListenerContainerFactory;
import org.springframework.kafka.config.TopicBuilder;
import org.springframework.kafka.core.DefaultKafkaConsumerFactory;
import org.springframework.kafka.core.DefaultKafkaProducerFactory;
import org.springframework.kafka.core.KafkaAdmin;
import org.springframework.kafka.core.KafkaTemplate;
import org.springframework.kafka.transaction.KafkaTransactionManager;
import org.springframework.scheduling.concurrent.ThreadPoolTaskScheduler;

/**
 * Turns orders into invoices in transactions, and invoices into payments through retry topics. A
 * record whose value is "flaky" fails once at each step, and "unpayable" never becomes a payment.
 */
@Configuration
@EnableKafka
public class Billing {
  private static final String SEEDS = System.getProperty("seeds");

  private final Set<String> failedSteps = ConcurrentHashMap.newKeySet();

  /** Places three orders, and one that it takes back. The property "seeds" names the brokers. */
  public static void main(String[] args) {
    var template =
        new AnnotationConfigApplicationContext(Billing.class).getBean(Billing.class).transactional();
    try {
      template.executeInTransaction(
          t -> {
            t.send("orders", "withdrawn").join();
            throw new UnsupportedOperationException();
          });
    } catch (UnsupportedOperationException expected) {
      template.executeInTransaction(
          t -> {
            t.send("orders", "plain");
            t.send("orders", "flaky");
            return t.send("orders", "unpayable");
          });
    }
  }

  @KafkaListener(id = "invoicing", topics = "orders", containerFactory = "inTransactions")
  void invoice(String order) {
    transactional().send("invoices", order).join();
    failOnce("invoice", order);
  }

  @RetryableTopic(
      attempts = "3",
      backOff = @BackOff(delay = 100, multiplier = 2),
      kafkaTemplate = "plain",
      listenerContainerFactory = "withRetries")
  @KafkaListener(id = "paying", topics = "invoices", containerFactory = "withRetries")
  void pay(String invoice) {
    if ("unpayable".equals(invoice)) {
      throw new IllegalStateException("planned failure");
    }
    failOnce("pay", invoice);
    plain().send("payments", invoice).join();
  }

  private void failOnce(String step, String value) {
    if ("flaky".equals(value) && failedSteps.add(step)) {
      throw new IllegalStateException("planned failure");
    }
  }

  @Bean
  KafkaAdmin admin() {
    var admin = new KafkaAdmin(Map.of("bootstrap.servers", SEEDS));
    admin.setFatalIfBrokerNotAvailable(true);
    admin.setModifyTopicConfigs(true);
    return admin;
  }

  @Bean
  KafkaAdmin.NewTopics topics() {
    return new KafkaAdmin.NewTopics(
        TopicBuilder.name("orders").replicas(3).build(),
        TopicBuilder.name("invoices").replicas(3).build(),
        TopicBuilder.name("payments").partitions(2).config("retention.ms", "86400000").build());
  }

  @Bean
  KafkaTemplate<String, String> plain() {
    return template(Map.of("bootstrap.servers", SEEDS));
  }

  @Bean
  KafkaTemplate<String, String> transactional() {
    return template(Map.of("bootstrap.servers", SEEDS, "transactional.id", "billing-"));
  }

  private static KafkaTemplate<String, String> template(Map<String, Object> config) {
    return new KafkaTemplate<>(
        new DefaultKafkaProducerFactory<>(config, new StringSerializer(), new StringSerializer()));
  }

  @Bean
  ConcurrentKafkaListenerContainerFactory<String, String> withRetries() {
    return containers();
  }

  @Bean
  ConcurrentKafkaListenerContainerFactory<String, String> inTransactions() {
    var factory = containers();
    factory
        .getContainerProperties()
        .setKafkaAwareTransactionManager(
            new KafkaTransactionManager<>(transactional().getProducerFactory()));
    return factory;
  }

  private static ConcurrentKafkaListenerContainerFactory<String, String> containers() {
    Map<String, Object> config = new HashMap<>();
    config.put("bootstrap.servers", SEEDS);
    config.put("isolation.level", "read_committed");
    config.put("auto.offset.reset", "earliest");
    var factory = new ConcurrentKafkaListenerContainerFactory<String, String>();
    factory.setConsumerFactory(
        new DefaultKafkaConsumerFactory<>(
            config, new StringDeserializer(), new StringDeserializer()));
    factory.getContainerProperties().setPollTimeout(200); // a paused retry topic resumes after it
    return factory;
  }

  @Bean
  ThreadPoolTaskScheduler scheduler() {
    return new ThreadPoolTaskScheduler();
  }
}
