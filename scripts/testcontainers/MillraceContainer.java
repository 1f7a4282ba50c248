import com.github.dockerjava.api.command.InspectContainerResponse;
import org.testcontainers.containers.GenericContainer;
import org.testcontainers.containers.wait.strategy.Wait;
import org.testcontainers.images.builder.Transferable;
import org.testcontainers.utility.DockerImageName;

/**
 * One broker for a test. A broker must tell clients its published port, which Docker picks only as
 * the container starts. So it waits for a settings file, which is copied in once the port is known.
 */
public final class MillraceContainer extends GenericContainer<MillraceContainer> {
  private static final int KAFKA_PORT = 9092;
  private static final int HTTP_PORT = 9644;
  private static final String SETTINGS = "/etc/millrace/port.properties";

  /** The image is one that was built from scripts/Dockerfile. */
  public MillraceContainer(String image) {
    super(DockerImageName.parse(image));
    withExposedPorts(KAFKA_PORT, HTTP_PORT);
    withCommand("serve", "--wait-for-config", "--config", SETTINGS);
    waitingFor(Wait.forHttp("/readyz").forPort(HTTP_PORT));
  }

  @Override
  protected void containerIsStarting(InspectContainerResponse info) {
    String settings = String.format("advertised.listeners=%s\n", getBootstrapServers());
    copyFileToContainer(Transferable.of(settings), SETTINGS);
  }

  /** The value for a client's bootstrap.servers. */
  public String getBootstrapServers() {
    return getHost() + ":" + getMappedPort(KAFKA_PORT);
  }
}
