package org.ggf.drmaa;

import static java.time.DayOfWeek.SUNDAY;
import static java.time.temporal.TemporalAdjusters.dayOfWeekInMonth;
import static java.time.temporal.TemporalAdjusters.previousOrSame;

import java.time.LocalDate;
import java.time.YearMonth;
import java.time.temporal.WeekFields;
import java.util.Calendar;

/**
 * Between dates and Calendar's fields. A day is named by one of the five {@link #NAMERS}, the weekly ones together
 * with DAY_OF_WEEK. Weeks begin on Sunday.
 */
final class Days {
    static final int[] NAMERS = {
        Calendar.DAY_OF_MONTH, Calendar.DAY_OF_YEAR,
        Calendar.WEEK_OF_MONTH, Calendar.WEEK_OF_YEAR, Calendar.DAY_OF_WEEK_IN_MONTH,
    };

    private Days() {}

    static boolean isWeekly(int namer) {
        return namer != Calendar.DAY_OF_MONTH && namer != Calendar.DAY_OF_YEAR;
    }

    static boolean needsMonth(int namer) {
        return namer != Calendar.DAY_OF_YEAR && namer != Calendar.WEEK_OF_YEAR;
    }

    /** The day that is named in this month, or in its year. Values out of range run on into the neighbours. */
    static LocalDate named(YearMonth month, int namer, int value, int weekday) {
        LocalDate first = needsMonth(namer) ? month.atDay(1) : month.withMonth(1).atDay(1);
        if (!isWeekly(namer)) {
            return first.plusDays(value - 1L);
        }
        if (namer != Calendar.DAY_OF_WEEK_IN_MONTH) {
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
