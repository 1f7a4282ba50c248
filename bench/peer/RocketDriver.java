import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.Random;
import java.util.concurrent.Callable;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.concurrent.Semaphore;
import java.util.concurrent.atomic.AtomicLong;
import java.util.concurrent.atomic.AtomicReference;
import java.util.function.IntFunction;
import org.apache.rocketmq.client.consumer.DefaultMQPullConsumer;
import org.apache.rocketmq.client.consumer.PullResult;
import org.apache.rocketmq.client.consumer.PullStatus;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.SendCallback;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.client.producer.SendStatus;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageQueue;

/** Loads RocketMQ through its own client. The package's Go files say how it is spoken to. */
@SuppressWarnings("deprecation") // the pull consumer is the one that reads given queues from given offsets
public class RocketDriver {
  private static final int PATIENCE_MS = 90_000;

  private final String nameServer;
  private final ExecutorService threads = Executors.newCachedThreadPool();
  private final List<DefaultMQProducer> producers = new ArrayList<>();
  private final DefaultMQPullConsumer consumer = new DefaultMQPullConsumer("readers");
  private int topics;
  private int connections;
  private int batchRecords;
  private int inFlight;
  private byte[] value;
  private MessageQueue[] queues;
  private long[] offsets;

  private RocketDriver(String nameServer) throws Exception {
    this.nameServer = nameServer;
    consumer.setNamesrvAddr(nameServer);
    consumer.start();
  }

  public static void main(String[] args) throws Exception {
    RocketDriver driver = new RocketDriver(args[0]);
    BufferedReader input = new BufferedReader(new InputStreamReader(System.in));
    for (String line; (line = input.readLine()) != null; ) {
      String[] words = line.split("\t");
      int[] n = Arrays.stream(words).skip(1).mapToInt(Integer::parseInt).toArray();
      try {
        long answer =
            switch (words[0]) {
              case "open" -> driver.open(n[0], n[1], n[2], n[3], n[4]);
              case "flood" -> driver.flood(n[0]);
              case "read" -> driver.read(n[0]);
              default -> throw new IllegalArgumentException("unknown command " + words[0]);
            };
        System.out.println("ok " + answer);
      } catch (Exception e) {
        e.printStackTrace();
        System.out.println("error " + e);
      }
    }
    System.exit(0);
  }

  private long open(int partitions, int connections, int recordBytes, int batchRecords, int inFlight)
      throws Exception {
    this.connections = connections;
    this.batchRecords = batchRecords;
    this.inFlight = inFlight;
    value = new byte[recordBytes];
    new Random(1).nextBytes(value);
    while (producers.size() < connections) {
      DefaultMQProducer producer = new DefaultMQProducer("writers");
      producer.setNamesrvAddr(nameServer);
      producer.setInstanceName("writer" + producers.size()); // gives it a connection of its own
      producer.setSendMsgTimeout(PATIENCE_MS);
      producer.setRetryTimesWhenSendAsyncFailed(0);
      producer.setCompressMsgBodyOverHowmuch(Integer.MAX_VALUE);
      producer.start();
      producers.add(producer);
    }
    String topic = "bench" + ++topics;
    for (long deadline = System.currentTimeMillis() + PATIENCE_MS; ; Thread.sleep(200)) {
      try {
        producers.get(0).createTopic("TBW102", topic, partitions, Map.of());
        queues = producers.get(0).fetchPublishMessageQueues(topic).toArray(new MessageQueue[0]);
        offsets = new long[queues.length];
        return queues.length;
      } catch (MQClientException e) { // the broker has not yet told the name server
        if (System.currentTimeMillis() > deadline) {
          throw e;
        }
      }
    }
  }

  private long flood(int millis) throws Exception {
    long until = System.nanoTime() + millis * 1_000_000L;
    return sum(i -> () -> write(producers.get(i), i * queues.length / connections, until));
  }

  private long write(DefaultMQProducer producer, int next, long until) throws Exception {
    Semaphore window = new Semaphore(inFlight);
    AtomicLong records = new AtomicLong();
    AtomicReference<Throwable> failure = new AtomicReference<>();
    SendCallback callback =
        new SendCallback() {
          @Override
          public void onSuccess(SendResult result) {
            if (result.getSendStatus() != SendStatus.SEND_OK) {
              failure.set(new IllegalStateException(result.getSendStatus().name()));
            }
            records.addAndGet(batchRecords);
            window.release();
          }

          @Override
          public void onException(Throwable e) {
            failure.set(e);
            window.release();
          }
        };
    do {
      window.acquire();
      MessageQueue queue = queues[next++ % queues.length];
      if (batchRecords == 1) {
        producer.send(new Message(queue.getTopic(), value), queue, callback);
        continue;
      }
      List<Message> batch = new ArrayList<>();
      while (batch.size() < batchRecords) {
        batch.add(new Message(queue.getTopic(), value));
      }
      producer.send(batch, queue, callback);
    } while (System.nanoTime() < until && failure.get() == null);
    window.acquire(inFlight);
    if (failure.get() != null) {
      throw new IllegalStateException(failure.get());
    }
    return records.get();
  }

  /** Goes round again while records are missing, since the broker fills its queues after it has acknowledged. */
  private long read(long expected) throws Exception {
    long records = 0;
    for (long deadline = System.currentTimeMillis() + PATIENCE_MS;
        records < expected && System.currentTimeMillis() < deadline; ) {
      records += sum(i -> () -> drain(i));
    }
    return records;
  }

  private long drain(int share) throws Exception {
    long records = 0;
    for (int i = share; i < queues.length; i += connections) {
      PullResult result;
      do {
        result = consumer.pull(queues[i], "*", offsets[i], 1024, PATIENCE_MS);
        if (result.getPullStatus() != PullStatus.FOUND) {
          break;
        }
        records += result.getMsgFoundList().stream().filter(m -> Arrays.equals(m.getBody(), value)).count();
        offsets[i] = result.getNextBeginOffset();
      } while (offsets[i] < result.getMaxOffset());
    }
    return records;
  }

  private long sum(IntFunction<Callable<Long>> task) throws Exception {
    List<Future<Long>> counts = new ArrayList<>();
    for (int i = 0; i < connections; i++) {
      counts.add(threads.submit(task.apply(i)));
    }
    long total = 0;
    for (Future<Long> count : counts) {
      total += count.get();
    }
    return total;
  }
}
