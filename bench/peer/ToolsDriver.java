import java.io.BufferedReader;
import java.io.ByteArrayOutputStream;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.lang.reflect.InvocationTargetException;
import java.util.Arrays;
import java.util.Locale;

/** Runs one of Kafka's tools for each line of input, all in one warm JVM, and answers with the tool's last line. */
public class ToolsDriver {
  public static void main(String[] args) throws Exception {
    Locale.setDefault(Locale.ROOT);
    PrintStream answers = System.out;
    BufferedReader input = new BufferedReader(new InputStreamReader(System.in));
    for (String line; (line = input.readLine()) != null; ) {
      String[] words = line.split("\t");
      ByteArrayOutputStream output = new ByteArrayOutputStream();
      System.setOut(new PrintStream(output, true));
      try {
        Class.forName("org.apache.kafka.tools." + words[0])
            .getMethod("main", String[].class)
            .invoke(null, (Object) Arrays.copyOfRange(words, 1, words.length));
        answers.println("ok " + output.toString().lines().reduce("", (earlier, later) -> later));
      } catch (InvocationTargetException e) {
        answers.println("error " + e.getCause());
      }
    }
  }
}
