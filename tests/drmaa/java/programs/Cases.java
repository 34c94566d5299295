import java.io.OutputStream;
import java.io.PrintStream;
import junit.framework.TestFailure;
import junit.framework.TestResult;
import junit.framework.TestSuite;

/** Runs the JUnit cases that are named as CLASS.METHOD, and prints a line for each: its name and any faults. */
public class Cases {
    public static void main(String[] names) throws ClassNotFoundException {
        PrintStream report = System.out;
        System.setOut(new PrintStream(OutputStream.nullOutputStream()));
        for (String name : names) {
            int dot = name.lastIndexOf('.');
            TestResult result = new TestResult();
            TestSuite.createTest(Class.forName(name.substring(0, dot)), name.substring(dot + 1)).run(result);
            StringBuilder faults = new StringBuilder();
            result.errors().asIterator().forEachRemaining(fault -> faults.append(((TestFailure) fault).trace()));
            result.failures().asIterator().forEachRemaining(fault -> faults.append(((TestFailure) fault).trace()));
            report.println(name + "\t" + faults.toString().replace('\n', ' '));
        }
    }
}
