package org.ggf.drmaa;

import static java.util.Calendar.DAY_OF_MONTH;
import static java.util.Calendar.DST_OFFSET;
import static java.util.Calendar.HOUR_OF_DAY;
import static java.util.Calendar.MINUTE;
import static java.util.Calendar.MONTH;
import static java.util.Calendar.SECOND;
import static java.util.Calendar.YEAR;
import static java.util.Calendar.ZONE_OFFSET;
import static org.ggf.drmaa.PartialTimestamp.CENTURY;
import static org.ggf.drmaa.PartialTimestamp.UNSET;

import java.text.FieldPosition;
import java.text.Format;
import java.text.ParseException;
import java.text.ParsePosition;
import java.util.Locale;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

/** Reads and writes {@code [[[[CC]YY/]MM/]DD] hh:mm[:ss] [{-|+}UU:uu]}. */
public class PartialTimestampFormat extends Format {
    private static final int MINUTE_MS = 60_000;
    private static final int[] FIELDS = {CENTURY, YEAR, MONTH, DAY_OF_MONTH, HOUR_OF_DAY, MINUTE, SECOND};
    private static final String[] LAYOUTS = {"%02d", "%02d/", "%02d/", "%02d ", "%02d", ":%02d", ":%02d"};

    // Other text may follow a timestamp, but seconds or a zone that have been begun must be whole.
    private static final Pattern SYNTAX = Pattern.compile(
            "\\s*(?:(?:(?:(NN)?(NN)/)?(NN)/)?(NN)\\s+)?(NN):(NN)(?::(NN)|(?!:\\d))(?:\\s+([-+])(NN):(NN)|(?!\\s+[-+]))"
                    .replace("NN", "\\d\\d"));

    public String format(PartialTimestamp time) {
        StringBuilder text = new StringBuilder();
        for (int i = 0; i < FIELDS.length; i++) {
            int field = FIELDS[i];
            int value = time.get(field);
            if (value != UNSET) {
                text.append(String.format(Locale.ROOT, LAYOUTS[i], field == MONTH ? value + 1 : value));
            } else if (field != SECOND && (field == HOUR_OF_DAY || text.length() > 0)) {
                throw new IllegalArgumentException(
                        "a timestamp needs its hour and minute, and every field between those and its largest one");
            }
        }
        if (time.isSet(ZONE_OFFSET)) {
            int minutes = (time.get(ZONE_OFFSET) + time.getOr(DST_OFFSET, 0)) / MINUTE_MS;
            text.append(minutes < 0 ? " -" : " +");
            text.append(String.format(Locale.ROOT, "%02d:%02d", Math.abs(minutes / 60), Math.abs(minutes % 60)));
        }
        return text.toString();
    }

    public StringBuffer format(PartialTimestamp time, StringBuffer buffer, FieldPosition position) {
        return buffer.append(format(time));
    }

    @Override
    public StringBuffer format(Object time, StringBuffer buffer, FieldPosition position) {
        if (time instanceof PartialTimestamp timestamp) {
            return format(timestamp, buffer, position);
        }
        throw new IllegalArgumentException("not a PartialTimestamp: " + time);
    }

    public PartialTimestamp parse(String text) throws ParseException {
        PartialTimestamp time = parse(text, new ParsePosition(0));
        if (time == null) {
            throw new ParseException("'" + text + "' is not [[[[CC]YY/]MM/]DD] hh:mm[:ss] [{-|+}UU:uu]", 0);
        }
        return time;
    }

    /** Returns null if no timestamp begins at the position. */
    public PartialTimestamp parse(String text, ParsePosition position) {
        Matcher match = SYNTAX.matcher(text).region(position.getIndex(), text.length());
        if (!match.lookingAt()) {
            position.setErrorIndex(position.getIndex());
            return null;
        }
        PartialTimestamp time = new PartialTimestamp();
        for (int i = 0; i < FIELDS.length; i++) {
            if (match.group(i + 1) != null) {
                time.set(FIELDS[i], Integer.parseInt(match.group(i + 1)) - (FIELDS[i] == MONTH ? 1 : 0));
            }
        }
        if (match.group(8) != null) {
            int minutes = 60 * Integer.parseInt(match.group(9)) + Integer.parseInt(match.group(10));
            time.set(ZONE_OFFSET, (match.group(8).equals("-") ? -minutes : minutes) * MINUTE_MS);
        }
        position.setIndex(match.end());
        return time;
    }

    @Override
    public Object parseObject(String text, ParsePosition position) {
        return parse(text, position);
    }

    @Override
    public Object clone() {
        return super.clone();
    }
}
