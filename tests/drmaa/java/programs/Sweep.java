import java.util.List;
import org.ggf.drmaa.*;

/** A user's program: a bulk job in the given directory, of which the last member fails. */
public class Sweep {
    public static void main(String[] args) throws DrmaaException {
        Session session = SessionFactory.getFactory().getSession();
        session.init(null);
        JobTemplate template = session.createJobTemplate();
        template.setRemoteCommand("sh");
        template.setArgs(List.of("-c", "echo $GREETING $BROKER_INDEX $(id -un); test $BROKER_INDEX != 5 || exit 7"));
        template.setJobEnvironment(java.util.Map.of("GREETING", "hello"));
        template.setWorkingDirectory(args[0]);
        template.setOutputPath(":" + JobTemplate.WORKING_DIRECTORY + "/out." + JobTemplate.PARAMETRIC_INDEX);
        template.setJoinFiles(true);
        template.setHardWallclockTimeLimit(300);
        List<?> ids = session.runBulkJobs(template, 1, 5, 2);
        session.deleteJobTemplate(template);
        session.synchronize(ids, Session.TIMEOUT_WAIT_FOREVER, false);
        for (Object id : ids) {
            String state = session.getJobProgramStatus((String) id) == Session.DONE ? "done" : "failed";
            JobInfo info = session.wait((String) id, Session.TIMEOUT_NO_WAIT);
            System.out.println(info.getJobId() + " " + state + " " + info.getExitStatus());
        }
        session.exit();
    }
}
