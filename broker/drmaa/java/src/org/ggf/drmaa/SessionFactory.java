package org.ggf.drmaa;

import java.io.IOException;
import java.io.InputStream;
import java.io.UncheckedIOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Objects;
import java.util.Properties;
import java.util.ServiceConfigurationError;
import java.util.ServiceLoader;

/** A factory gives access to one implementation's session. */
public abstract class SessionFactory {
    private static final String KEY = SessionFactory.class.getName();
    private static SessionFactory chosen;

    public abstract Session getSession();

    /**
     * Returns the first factory that is named: by the system property org.ggf.drmaa.SessionFactory, by that key
     * in the JDK's lib/drmaa.properties, or by a services file on the class path. The choice is made once.
     */
    public static SessionFactory getFactory() {
        synchronized (SessionFactory.class) {
            if (chosen == null) {
                ClassLoader loader = Objects.requireNonNullElse(
                        Thread.currentThread().getContextClassLoader(), SessionFactory.class.getClassLoader());
                String name = System.getProperty(KEY, jdkProperties().getProperty(KEY));
                chosen = name == null ? firstService(loader) : create(name.strip(), loader);
            }
            return chosen;
        }
    }

    private static Properties jdkProperties() {
        Properties properties = new Properties();
        Path file = Path.of(System.getProperty("java.home"), "lib", "drmaa.properties");
        if (Files.exists(file)) {
            try (InputStream stream = Files.newInputStream(file)) {
                properties.load(stream);
            } catch (IOException error) {
                throw new UncheckedIOException(error);
            }
        }
        return properties;
    }

    private static SessionFactory firstService(ClassLoader loader) {
        return ServiceLoader.load(SessionFactory.class, loader).findFirst()
                .or(() -> ServiceLoader.load(SessionFactory.class, SessionFactory.class.getClassLoader()).findFirst())
                .orElseThrow(() -> new ServiceConfigurationError(
                        "the class path has no META-INF/services/" + KEY + "; name a factory with -D" + KEY));
    }

    private static SessionFactory create(String name, ClassLoader loader) {
        try {
            return Class.forName(name, true, loader).asSubclass(SessionFactory.class).getConstructor().newInstance();
        } catch (ReflectiveOperationException | ClassCastException error) {
            throw new ServiceConfigurationError(
                    "the property " + KEY + " names " + name + ", which is no factory on the class path", error);
        }
    }
}
