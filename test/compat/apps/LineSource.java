import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import org.apache.kafka.common.config.ConfigDef;
import org.apache.kafka.connect.connector.Task;
import org.apache.kafka.connect.data.Schema;
import org.apache.kafka.connect.source.ExactlyOnceSupport;
import org.apache.kafka.connect.source.SourceConnector;
import org.apache.kafka.connect.source.SourceRecord;
import org.apache.kafka.connect.source.SourceTask;

/** A connector that copies the lines of "file" to "topic". Its offset is the number copied. */
public final class LineSource extends SourceConnector {
  private Map<String, String> settings;

  @Override
  public void start(Map<String, String> given) {
    settings = given;
  }

  @Override
  public void stop() {}

  @Override
  public String version() {
    return "1";
  }

  @Override
  public ConfigDef config() {
    return new ConfigDef();
  }

  @Override
  public ExactlyOnceSupport exactlyOnceSupport(Map<String, String> given) {
    return ExactlyOnceSupport.SUPPORTED;
  }

  @Override
  public Class<? extends Task> taskClass() {
    return Reader.class;
  }

  @Override
  public List<Map<String, String>> taskConfigs(int most) {
    return List.of(settings);
  }

  /** The connector's one task. */
  public static final class Reader extends SourceTask {
    private Map<String, String> file;
    private String topic;
    private int copied;

    @Override
    public void start(Map<String, String> given) {
      file = Map.of("file", given.get("file"));
      topic = given.get("topic");
      Map<String, Object> offset = context.offsetStorageReader().offset(file);
      copied = offset == null ? 0 : ((Number) offset.get("lines")).intValue();
    }

    @Override
    public void stop() {}

    @Override
    public String version() {
      return "1";
    }

    @Override
    public List<SourceRecord> poll() throws InterruptedException {
      Thread.sleep(100);
      List<SourceRecord> records = new ArrayList<>();
      try {
        List<String> lines = Files.readAllLines(Path.of(file.get("file")));
        for (String line : lines.subList(copied, lines.size())) {
          var offset = Map.of("lines", ++copied);
          records.add(new SourceRecord(file, offset, topic, Schema.STRING_SCHEMA, line));
        }
      } catch (IOException failure) {
        throw new UncheckedIOException(failure);
      }
      return records;
    }
  }
}
