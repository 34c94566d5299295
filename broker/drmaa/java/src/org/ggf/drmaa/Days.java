package org.ggf.drmaa;

import static java.time.DayOfWeek.SUNDAY;
import static java.time.temporal.TemporalAdjusters.dayOfWeekInMonth;
import static java.time.temporal.TemporalAdjusters.previousOrSame;

import java.time.LocalDate;
import java.time.YearMonth;
import java.time.temporal.WeekFields;
import java.util.Calendar;

/**
 * This converts between dates and Calendar's fields. A day is given by one of the five {@link #DAY_FIELDS}, the
 * weekly ones together with DAY_OF_WEEK. Weeks begin on Sunday.
 */
final class Days {
    static final int[] DAY_FIELDS = {
        Calendar.DAY_OF_MONTH, Calendar.DAY_OF_YEAR,
        Calendar.WEEK_OF_MONTH, Calendar.WEEK_OF_YEAR, Calendar.DAY_OF_WEEK_IN_MONTH,
    };

    private Days() {}

    static boolean isWeekly(int dayField) {
        return dayField != Calendar.DAY_OF_MONTH && dayField != Calendar.DAY_OF_YEAR;
    }

    static boolean needsMonth(int dayField) {
        return dayField != Calendar.DAY_OF_YEAR && dayField != Calendar.WEEK_OF_YEAR;
    }

    /** Returns the day named in this month or its year. A value out of range runs into the neighbouring one. */
    static LocalDate named(YearMonth month, int dayField, int value, int weekday) {
        LocalDate first = needsMonth(dayField) ? month.atDay(1) : month.withMonth(1).atDay(1);
        if (!isWeekly(dayField)) {
            return first.plusDays(value - 1L);
        }
        if (dayField != Calendar.DAY_OF_WEEK_IN_MONTH) {
            return first.with(previousOrSame(SUNDAY)).plusWeeks(value - 1L).plusDays(weekday - 1L);
        }
        int inWeek = Math.max(Calendar.SUNDAY, Math.min(weekday, Calendar.SATURDAY));
        return first.with(dayOfWeekInMonth(value, SUNDAY.plus(inWeek - 1))).plusDays(weekday - inWeek);
    }

    static int field(LocalDate date, int field) {
        return switch (field) {
            case PartialTimestamp.CENTURY -> date.getYear() / 100;
            case Calendar.YEAR -> date.getYear() % 100;
            case Calendar.MONTH -> date.getMonthValue() - 1;
            case Calendar.WEEK_OF_YEAR -> date.get(WeekFields.SUNDAY_START.weekOfYear());
            case Calendar.WEEK_OF_MONTH -> date.get(WeekFields.SUNDAY_START.weekOfMonth());
            case Calendar.DAY_OF_MONTH -> date.getDayOfMonth();
            case Calendar.DAY_OF_YEAR -> date.getDayOfYear();
            case Calendar.DAY_OF_WEEK -> date.get(WeekFields.SUNDAY_START.dayOfWeek());
            case Calendar.DAY_OF_WEEK_IN_MONTH -> (date.getDayOfMonth() + 6) / 7;
            default -> throw new IllegalArgumentException("field " + field + " is no part of a date");
        };
    }
}
