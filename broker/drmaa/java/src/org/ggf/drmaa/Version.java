package org.ggf.drmaa;

import java.io.Serializable;

public class Version implements Serializable, Cloneable, Comparable {
    private final int major;
    private final int minor;

    public Version(int major, int minor) {
        if (major < 0 || minor < 0) {
            throw new IllegalArgumentException("version " + major + "." + minor + " has a negative part");
        }
        this.major = major;
        this.minor = minor;
    }

    public int getMajor() {
        return major;
    }

    public int getMinor() {
        return minor;
    }

    @Override
    public int compareTo(Object other) {
        Version that = (Version) other;
        return major != that.major ? Integer.compare(major, that.major) : Integer.compare(minor, that.minor);
    }

    @Override
    public boolean equals(Object other) {
        return other instanceof Version && compareTo(other) == 0;
    }

    @Override
    public int hashCode() {
        return 31 * major + minor;
    }

    @Override
    public Object clone() {
        return new Version(major, minor);
    }

    @Override
    public String toString() {
        return major + "." + minor;
    }
}
