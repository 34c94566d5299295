import org.ggf.drmaa.SessionFactory;

/** Prints which implementation was chosen. */
public class Factory {
    public static void main(String[] args) {
        System.out.println(SessionFactory.getFactory().getClass().getName());
    }
}
