#!/bin/sh
# Count the primes in the $1th thousand.
sleep 1
awk -v thousand="$1" 'BEGIN {
    for (n = thousand * 1000 - 999; n <= thousand * 1000; n++) {
        for (d = 2; d * d <= n && n % d; d++);
        if (n > 1 && d * d > n) found++
    }
    print found " primes in thousand " thousand ", counted at " ENVIRON["BROKER_SITE"]
}' >"primes-$1.txt"
