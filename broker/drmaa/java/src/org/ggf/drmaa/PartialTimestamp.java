package org.ggf.drmaa;

import static java.lang.Math.floorDiv;
import static java.lang.Math.floorMod;

import java.time.Instant;
import java.time.LocalDate;
import java.time.Month;
import java.time.Year;
import java.time.YearMonth;
import java.time.ZoneId;
import java.time.ZoneOffset;
import java.util.Arrays;
import java.util.Calendar;
import java.util.GregorianCalendar;
import java.util.Locale;
import java.util.TimeZone;
import java.util.stream.IntStream;

/**
 * This is a time whose larger fields may be left unset. It then means the next matching moment.
 *
 * <p>YEAR counts within CENTURY, and HOUR from 1 to 12. A value out of range is carried as far as the fields that
 * are set allow. What is added or carried to an unset field is kept as that field's modifier.
 */
public class PartialTimestamp extends Calendar {
    public static final int CENTURY = ERA;
    public static final int UNSET = Integer.MAX_VALUE;

    private static final int NONE = -1;
    private static final int HOUR_MS = 3_600_000;
    private static final int SEARCHED_DAYS = 36_600;
    private static final int[] MINIMUM = {19, 0, 0, 1, 1, 1, 1, 1, 1, 0, 1, 0, 0, 0, 0, -12 * HOUR_MS, 0};
    private static final int[] LEAST_MAXIMUM =
            {UNSET, 99, 11, 53, 4, 28, 365, 7, 4, 1, 12, 23, 59, 59, 999, 14 * HOUR_MS, HOUR_MS};
    private static final int[] MAXIMUM =
            {UNSET, 99, 11, 54, 6, 31, 366, 7, 5, 1, 12, 23, 59, 59, 999, 14 * HOUR_MS, HOUR_MS};

    private int[] modifiers = new int[FIELD_COUNT];
    private long[] setAt = new long[FIELD_COUNT]; // Of conflicting fields, the one set last counts.
    private long sets;

    public PartialTimestamp() {}

    public PartialTimestamp(TimeZone zone) {
        this(zone, Locale.getDefault());
    }

    public PartialTimestamp(Locale locale) {
        this(TimeZone.getDefault(), locale);
    }

    public PartialTimestamp(TimeZone zone, Locale locale) {
        super(zone, locale);
    }

    public PartialTimestamp(int hour, int minute, int second) {
        set(HOUR_OF_DAY, hour);
        set(MINUTE, minute);
        set(SECOND, second);
    }

    public PartialTimestamp(int year, int month, int day, int hour, int minute) {
        set(year, month, day, hour, minute);
    }

    public PartialTimestamp(int year, int month, int day, int hour, int minute, int second) {
        set(year, month, day, hour, minute, second);
    }

    public int getModifier(int field) {
        normalise();
        return modifiers[field];
    }

    public void setModifier(int field, int value) {
        modifiers[field] = value;
        isTimeSet = false;
    }

    /** Returns the field's value, or UNSET. */
    @Override
    public int get(int field) {
        normalise();
        return getOr(field, UNSET);
    }

    @Override
    public void set(int field, int value) {
        areFieldsSet = false; // Otherwise Calendar may fill in the fields that were left unset.
        super.set(field, value);
        setAt[field] = ++sets;
        if (value == UNSET) {
            clear(field);
        }
    }

    /** Changes a value without making its field the one set last. */
    protected void myInternalSet(int field, int value) {
        fields[field] = value;
        isTimeSet = false;
    }

    @Override
    public void add(int field, int amount) {
        normalise();
        if (!isSet(field)) {
            setModifier(field, modifiers[field] + amount);
            return;
        }
        set(field, (field == HOUR ? fields[HOUR] % 12 : fields[field]) + amount);
        keepDayInside(field);
    }

    @Override
    public void roll(int field, boolean up) {
        roll(field, up ? 1 : -1);
    }

    @Override
    public void roll(int field, int amount) {
        if (field == CENTURY || field >= ZONE_OFFSET || get(field) == UNSET) {
            throw new IllegalArgumentException("field " + field + " is unset, or has no range to roll in");
        }
        int least = MINIMUM[field];
        set(field, least + floorMod(fields[field] + amount - least, getActualMaximum(field) - least + 1));
        keepDayInside(field);
    }

    @Override
    public int getMinimum(int field) {
        return MINIMUM[field];
    }

    @Override
    public int getGreatestMinimum(int field) {
        return MINIMUM[field];
    }

    @Override
    public int getActualMinimum(int field) {
        return MINIMUM[field];
    }

    @Override
    public int getLeastMaximum(int field) {
        return LEAST_MAXIMUM[field];
    }

    @Override
    public int getMaximum(int field) {
        return MAXIMUM[field];
    }

    @Override
    public int getActualMaximum(int field) {
        if (field == DAY_OF_MONTH && isSet(MONTH)) {
            return getLengthOfMonth(floorMod(fields[MONTH], 12), !hasYear() || isLeapYear(month().getYear()));
        }
        if (Arrays.stream(Days.DAY_FIELDS).noneMatch(dayField -> dayField == field) || !isAnchored(field)) {
            return MAXIMUM[field];
        }
        return Days.field((Days.needsMonth(field) ? month() : month().withMonth(12)).atEndOfMonth(), field);
    }

    @Override
    public boolean equals(Object other) {
        return other instanceof PartialTimestamp that && Arrays.equals(content(), that.content());
    }

    @Override
    public int hashCode() {
        return Arrays.hashCode(content());
    }

    @Override
    public Object clone() {
        PartialTimestamp copy = (PartialTimestamp) super.clone();
        copy.modifiers = modifiers.clone();
        copy.setAt = setAt.clone();
        return copy;
    }

    @Override
    protected void computeFields() {
        Calendar whole = new GregorianCalendar(getTimeZone(), Locale.US);
        whole.setTimeInMillis(time);
        for (int field = YEAR; field < FIELD_COUNT; field++) {
            set(field, whole.get(field));
        }
        set(CENTURY, 0); // Normalising then moves the hundreds from YEAR into CENTURY.
        set(DAY_OF_MONTH, whole.get(DAY_OF_MONTH));
        Arrays.fill(modifiers, 0);
        normalise();
        isTimeSet = true;
    }

    /** Finds the first matching moment from now on, or else the last one before now. */
    @Override
    protected void computeTime() {
        normalise();
        if (!isSet(hourField()) || !isSet(MINUTE)) {
            throw new IllegalArgumentException("a timestamp needs HOUR_OF_DAY and MINUTE");
        }
        int dayField = dayField();
        if (dayField != NONE && isAnchored(dayField)) {
            time = timeOn(dayIn(month(), dayField));
            return;
        }
        Instant now = Instant.now();
        LocalDate first = withModifiers(LocalDate.ofInstant(now, zone()));
        for (int step : new int[] {1, -1}) {
            for (int days = 0; days < SEARCHED_DAYS; days++) {
                LocalDate date = first.plusDays(step * days);
                if (matches(date, dayField) && (step < 0 || timeOn(date) / 1000 >= now.getEpochSecond())) {
                    time = timeOn(date);
                    return;
                }
            }
        }
        throw new IllegalArgumentException("no day within a hundred years has this timestamp's fields");
    }

    int getOr(int field, int otherwise) {
        return isSet(field) ? fields[field] : otherwise;
    }

    private int[] content() {
        return IntStream.range(0, FIELD_COUNT).flatMap(field -> IntStream.of(get(field), modifiers[field])).toArray();
    }

    private int hourField() {
        return isSet(HOUR) && (!isSet(HOUR_OF_DAY) || setAt[HOUR] > setAt[HOUR_OF_DAY]) ? HOUR : HOUR_OF_DAY;
    }

    /** Returns the field that gives the day, or NONE. */
    private int dayField() {
        int best = NONE;
        long bestAt = 0;
        for (int dayField : Days.DAY_FIELDS) {
            boolean weekly = Days.isWeekly(dayField);
            long at = weekly ? Math.max(setAt[dayField], setAt[DAY_OF_WEEK]) : setAt[dayField];
            boolean later = best == NONE || at > bestAt || at == bestAt && setAt[dayField] > setAt[best];
            if (isSet(dayField) && (!weekly || isSet(DAY_OF_WEEK)) && later) {
                best = dayField;
                bestAt = at;
            }
        }
        return best;
    }

    private boolean hasYear() {
        return isSet(CENTURY) && isSet(YEAR);
    }

    /** Tells whether the larger fields that turn the day field into one date are set. */
    private boolean isAnchored(int dayField) {
        return hasYear() && (isSet(MONTH) || !Days.needsMonth(dayField));
    }

    private YearMonth month() {
        return YearMonth.of(100 * fields[CENTURY] + fields[YEAR], 1).plusMonths(getOr(MONTH, 0));
    }

    private LocalDate dayIn(YearMonth month, int dayField) {
        return Days.named(month, dayField, fields[dayField], fields[DAY_OF_WEEK]);
    }

    private boolean matches(LocalDate date, int dayField) {
        if (!allows(date, CENTURY) || !allows(date, YEAR)) {
            return false;
        }
        if (dayField == NONE) {
            return allows(date, MONTH) && allows(date, DAY_OF_WEEK);
        }
        return (!Days.needsMonth(dayField) || allows(date, MONTH))
                && dayIn(YearMonth.from(date), dayField).equals(date);
    }

    private boolean allows(LocalDate date, int field) {
        return !isSet(field) || fields[field] == Days.field(date, field);
    }

    /** Returns the date at which the search for a day begins, which modifiers postpone. */
    private LocalDate withModifiers(LocalDate today) {
        int years = 100 * modifiers[CENTURY] + modifiers[YEAR];
        LocalDate date = years > 0 ? today.plusYears(years).withDayOfYear(1) : today;
        date = modifiers[MONTH] > 0 ? date.plusMonths(modifiers[MONTH]).withDayOfMonth(1) : date;
        int weeks = modifiers[WEEK_OF_YEAR] + modifiers[WEEK_OF_MONTH] + modifiers[DAY_OF_WEEK_IN_MONTH];
        int days = modifiers[DAY_OF_MONTH] + modifiers[DAY_OF_YEAR] + modifiers[DAY_OF_WEEK];
        return date.plusDays(Math.max(0, 7 * weeks + days));
    }

    private ZoneId zone() {
        return isSet(ZONE_OFFSET)
                ? ZoneOffset.ofTotalSeconds((fields[ZONE_OFFSET] + getOr(DST_OFFSET, 0)) / 1000)
                : getTimeZone().toZoneId();
    }

    private long timeOn(LocalDate date) {
        int hour = hourField() == HOUR ? fields[HOUR] % 12 + 12 * getOr(AM_PM, AM) : fields[HOUR_OF_DAY];
        Instant minute = date.atTime(hour, fields[MINUTE]).atZone(zone()).toInstant();
        int hours = modifiers[HOUR] + modifiers[HOUR_OF_DAY] + 12 * modifiers[AM_PM];
        long seconds = 3600L * hours + getOr(SECOND, modifiers[SECOND]);
        return minute.toEpochMilli() + 1000 * seconds + getOr(MILLISECOND, modifiers[MILLISECOND]);
    }

    /** After a change of month or year, the 31st becomes the 30th and not the 1st. February needs its year. */
    private void keepDayInside(int changed) {
        int dayField = dayField();
        boolean unknownLength = !hasYear() && floorMod(fields[MONTH], 12) == FEBRUARY;
        if (changed <= MONTH && dayField != NONE && !Days.isWeekly(dayField) && !unknownLength) {
            fields[dayField] = Math.min(fields[dayField], getActualMaximum(dayField));
        }
    }

    private void normalise() {
        carry(SECOND, wrap(MILLISECOND, 1000));
        carry(MINUTE, wrap(SECOND, 60));
        if (fields[HOUR] == 12) {
            fields[HOUR] = 0;
        }
        carry(hourField(), wrap(MINUTE, 60));
        carry(AM_PM, wrap(HOUR, 12));
        if (isSet(HOUR) && fields[HOUR] == 0) {
            fields[HOUR] = 12;
        }
        int days = wrap(AM_PM, 2) + wrap(HOUR_OF_DAY, 24);
        carryMonths();
        carryDays(days);
    }

    /** Brings a field below its limit, and returns what overflows. */
    private int wrap(int field, int limit) {
        int overflow = floorDiv(getOr(field, 0), limit);
        fields[field] -= overflow * limit;
        return overflow;
    }

    private void carry(int field, int amount) {
        (isSet(field) ? fields : modifiers)[field] += amount;
    }

    private void carryMonths() {
        int years = wrap(MONTH, 12);
        carry(YEAR, isSet(YEAR) ? years : Math.min(years, 0)); // An unset year is the next that fits.
        if (!isSet(CENTURY) && getOr(YEAR, 0) >= 100 * MINIMUM[CENTURY]) {
            set(CENTURY, 0); // The year has four digits.
        }
        carry(CENTURY, wrap(YEAR, 100));
    }

    private void carryDays(int days) {
        int dayField = dayField();
        if (dayField == NONE) {
            carry(isSet(DAY_OF_WEEK) ? DAY_OF_WEEK : DAY_OF_MONTH, days);
            if (isSet(DAY_OF_WEEK)) {
                fields[DAY_OF_WEEK] = SUNDAY + floorMod(fields[DAY_OF_WEEK] - SUNDAY, 7);
            }
        } else if (isAnchored(dayField)) {
            int day = Days.isWeekly(dayField) ? DAY_OF_WEEK : dayField;
            if (days != 0 || !isInRange(dayField) || !isInRange(day)) {
                LocalDate date = dayIn(month(), dayField).plusDays(days);
                for (int field : new int[] {CENTURY, YEAR, MONTH, dayField, day}) {
                    fields[field] = Days.field(date, field);
                }
            }
        } else {
            carry(Days.isWeekly(dayField) ? DAY_OF_WEEK : dayField, days);
            if (dayField == WEEK_OF_MONTH || dayField == WEEK_OF_YEAR) {
                int weeks = floorDiv(fields[DAY_OF_WEEK] - SUNDAY, 7);
                fields[DAY_OF_WEEK] -= 7 * weeks;
                fields[dayField] += weeks;
            } else if (dayField == DAY_OF_MONTH && isSet(MONTH)) {
                walkMonths();
            }
        }
    }

    private boolean isInRange(int field) {
        return fields[field] >= MINIMUM[field] && fields[field] <= getActualMaximum(field);
    }

    /** Without a year, days can be carried from month to month but not across the end of February. */
    private void walkMonths() {
        while (fields[DAY_OF_MONTH] < 1 && fields[MONTH] != MARCH) {
            fields[MONTH]--;
            carryMonths();
            fields[DAY_OF_MONTH] += getLengthOfMonth(fields[MONTH], false);
        }
        while (fields[DAY_OF_MONTH] > getLengthOfMonth(fields[MONTH], false) && fields[MONTH] != FEBRUARY) {
            fields[DAY_OF_MONTH] -= getLengthOfMonth(fields[MONTH]++, false);
            carryMonths();
        }
    }

    // Other copies of this package have these too, and their tests call them. Months count from 0.

    static boolean isLeapYear(int year) {
        return Year.isLeap(year);
    }

    static int getLengthOfYear(int year) {
        return Year.of(year).length();
    }

    static int getLengthOfMonth(int month, boolean leap) {
        return Month.of(month + 1).length(leap);
    }

    static int getTotalDays(int lastMonth, boolean leap) {
        return IntStream.rangeClosed(JANUARY, lastMonth).map(month -> getLengthOfMonth(month, leap)).sum();
    }

    static int calculateMonth(int dayOfYear, boolean leap) {
        return (int) IntStream.range(JANUARY, DECEMBER).filter(month -> getTotalDays(month, leap) < dayOfYear).count();
    }

    static int calculateDayOfWeek(int day, int month, int year) {
        return Days.field(LocalDate.of(year, month + 1, day), DAY_OF_WEEK);
    }
}
