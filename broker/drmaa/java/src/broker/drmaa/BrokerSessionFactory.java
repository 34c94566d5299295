package broker.drmaa;

import org.ggf.drmaa.Session;
import org.ggf.drmaa.SessionFactory;

/** This package uses only what is public in org.ggf.drmaa, so that it works on any copy of that API. */
public final class BrokerSessionFactory extends SessionFactory {
    private static final Session SESSION = new BrokerSession();

    /** DRMAA has one session for each process. */
    @Override
    public Session getSession() {
        return SESSION;
    }
}
