# The relay runs on a job's node. It connects frames on its input and output (see model/frames.py) to one command in
# the job's environment, and to ports on the node's loopback. It needs only the modules of Debian's perl-base.
use strict;
use Fcntl;
use POSIX qw(setsid WNOHANG _exit);
use Socket qw(:DEFAULT getaddrinfo AI_NUMERICHOST);

my ($ready, $window, $attempt, $directory, $container) = @ARGV;
$0 = 'broker relay';

use constant { START => 1, CONNECT => 2, DATA => 3, ACK => 4, END_OF_FILE => 5, CLOSE => 6, RESIZE => 7 };
use constant { EXIT => 8, NOTE => 9, READY => 10 };
use constant { PROCESS => 0, ERRORS => 1, HEADER_SIZE => 9, PIECE_SIZE => 65536 };

# A stream has a handle to read `from`, a handle to write `to`, the bytes `pending` for that, and the `credit` of
# bytes that it may still send. A TCP connection also has the `addresses` left to try, until it is made.
my (%streams, $child, $exit_code, $terminal);

sub send_frame {
    my ($kind, $number, $payload) = @_;
    print pack('C N N/a*', $kind, $number, $payload), "\n" or hang_up();
}

sub hang_up {
    if ($child && kill 'HUP', -$child) {
        for (1 .. 20) {
            last if waitpid $child, WNOHANG;
            select undef, undef, undef, 0.1;
        }
        kill 'KILL', -$child;
    }
    exit 0;
}

sub add_stream {
    my ($number, $from, $to) = @_;
    fcntl $_, F_SETFL, O_NONBLOCK for grep { $_ } $from, $to;
    @{ $streams{$number} ||= { pending => '', credit => $window } }{qw(from to)} = ($from, $to);
}

sub close_stream {
    my ($number, $why) = @_;
    delete $streams{$number};
    send_frame(CLOSE, $number, $why);
}

sub read_whole {
    open my $file, '<', $_[0] or return '';
    local $/;
    return scalar <$file>;
}

# Returns the variables of the job's oldest process. One that does not lead its group may only be setting the job up.
sub find_variables {
    my ($must_lead) = @_;
    my ($oldest, %variables);
    opendir my $processes, '/proc' or return;
    for my $pid (grep { /^\d+$/ } readdir $processes) {
        my $environment = read_whole("/proc/$pid/environ");
        next if $environment !~ m{(^|\0)BROKER_NODEFILE=[^\0]*/\Q$attempt\E/};
        next if $container && $environment !~ /(^|\0)SINGULARITY_CONTAINER=/;
        my ($group, $born) = (split ' ', read_whole("/proc/$pid/stat") =~ s/.*\) //sr)[2, 19];
        next if !$born || ($must_lead && $group != $pid) || ($oldest && $oldest <= $born);
        ($oldest, %variables) = ($born, map { /^([^=]+)=(.*)/s } split /\0/, $environment);
    }
    return %variables;
}

sub adopt_variables {
    my %variables;
    for my $tries_left (reverse 0 .. 25) {
        last if %variables = find_variables(!$container && $tries_left);
        select undef, undef, undef, 0.2;
    }
    if (!%variables) {
        send_frame(NOTE, PROCESS, "this has a login's variables and not the job's, since no process of the job "
            . "shows them; the job may still be unpacking its inputs, or may have cleared them");
    } elsif ($container) {
        for my $name (grep { /^[A-Za-z_]\w*$/ && !/^(APPTAINER|SINGULARITY|(HOME|PWD|PS1|TERM)$)/ } keys %variables) {
            $ENV{"${_}ENV_$name"} = $variables{$name} for qw(APPTAINER SINGULARITY);
        }
    } else {
        %ENV = %variables;
    }
}

# IO::Pty is seldom installed. The requests are Linux's TIOCSPTLCK and TIOCGPTN, which POWER numbers differently.
sub open_terminal {
    my ($unlock, $ask_number) = (POSIX::uname())[4] =~ /^ppc/ ? (0x80045431, 0x40045430) : (0x40045431, 0x80045430);
    my $number = pack 'i', 0;
    my $master;
    sysopen $master, '/dev/ptmx', O_RDWR | O_NOCTTY and ioctl $master, $unlock, $number
        and ioctl $master, $ask_number, $number
        or die "the node gives no terminal ($!); name a command, and redirect its input\n";
    $terminal = '/dev/pts/' . unpack 'i', $number;
    return $master;
}

sub resize { system 'stty', '-F', $terminal, 'rows', $_[0], 'cols', $_[1] if $terminal }

sub become {
    my (@command) = @_;
    $SIG{$_} = 'DEFAULT' for qw(HUP INT QUIT PIPE TERM TSTP TTIN TTOU);
    if (!chdir $directory) {
        print STDERR "broker: cannot enter $directory: $!\n";
        _exit(126);
    }
    $ENV{PWD} = $directory;
    exec '/bin/sh', '-c', $container, 'sh', @command if $container;
    if (!@command) {
        # Start-up files are skipped, because they could put another Python or other modules before the job's.
        $ENV{PS1} = "job $ENV{BROKER_JOB_ID} on \\h:\\W\\\$ ";
        { exec 'bash', '--norc' }
        delete $ENV{PS1};
        @command = '/bin/sh';
    }
    { exec { $command[0] } @command }
    my $advice = $command[0] =~ /\s/ ? '; put `sh -c` before a whole command line' : '';
    print STDERR "broker: cannot run $command[0]: $!$advice\n";
    _exit($!{ENOENT} ? 127 : 126);
}

sub start {
    my ($term, $rows, $columns, @command) = $_[0] =~ /([^\0]*)\0/g;
    adopt_variables();
    my ($input, $output, $errors);
    if ($term) {
        $ENV{TERM} = $term;
        my $master = open_terminal();
        # The master reads as ended while no process has the terminal open.
        sysopen $input, $terminal, O_RDWR | O_NOCTTY or die "cannot open $terminal: $!\n";
        add_stream(PROCESS, $master, $master);
        resize($rows, $columns);
    } else {
        pipe $input, my $to and pipe my $from, $output and pipe my $from_errors, $errors or die "no pipe: $!\n";
        add_stream(PROCESS, $from, $to);
        add_stream(ERRORS, $from_errors);
    }
    $child = fork // die "cannot start a process: $!\n";
    return if $child;
    setsid();
    # The first terminal that the leader of a session opens becomes the one that Ctrl-C comes from.
    open $output, '+<', $terminal and $errors = $output if $term;
    POSIX::dup2(fileno $input, 0);
    POSIX::dup2(fileno $output, 1);
    POSIX::dup2(fileno $errors, 2);
    become(@command);
}

sub connect_next {
    my ($number, $why) = @_;
    while (my $address = shift @{ $streams{$number}{addresses} }) {
        my $socket;
        if (socket $socket, $address->{family}, SOCK_STREAM, 0) {
            add_stream($number, $socket, $socket);
            setsockopt $socket, Socket::IPPROTO_TCP, Socket::TCP_NODELAY, 1;
            return if connect $socket, $address->{addr} or $!{EINPROGRESS};
        }
        $why ||= "$!";
    }
    close_stream($number, $why);
}

sub begin_connection {
    my ($number, $port) = @_;
    my %hints = (flags => AI_NUMERICHOST, socktype => SOCK_STREAM);
    add_stream($number);
    $streams{$number}{addresses} = [grep { ref } map { getaddrinfo($_, $port, \%hints) } '127.0.0.1', '::1'];
    connect_next($number);
}

sub finish_connection {
    my ($number, $stream) = @_;
    local $! = unpack 'i', getsockopt $stream->{to}, SOL_SOCKET, SO_ERROR;
    if ($!) { connect_next($number, "$!") } else { delete $stream->{addresses} }
}

sub take_frame {
    my ($kind, $number, $payload) = @_;
    return start($payload) if $kind == START;
    return begin_connection($number, $payload) if $kind == CONNECT;
    return resize(split ' ', $payload) if $kind == RESIZE;
    my $stream = $streams{$number} or return;
    $stream->{pending} .= $payload if $kind == DATA && $stream->{to};
    $stream->{credit} += $payload if $kind == ACK;
    $stream->{is_ending} = 1 if $kind == END_OF_FILE;
    delete $streams{$number} if $kind == CLOSE;
}

sub read_from {
    my ($number, $stream) = @_;
    my $size = sysread $stream->{from}, my $data, PIECE_SIZE;
    if ($size) {
        $stream->{credit} -= $size;
        send_frame(DATA, $number, $data);
    } elsif (defined $size || !$!{EAGAIN} || is_draining($number)) {
        delete $stream->{from};
        send_frame(END_OF_FILE, $number, '');
    }
}

sub write_to {
    my ($number, $stream) = @_;
    my $size = syswrite $stream->{to}, $stream->{pending};
    if ($size) {
        substr $stream->{pending}, 0, $size, '';
        send_frame(ACK, $number, $size);
    } elsif ($stream->{pending} eq '') {
        shutdown delete $stream->{to}, 1;
    } elsif (!$!{EAGAIN}) {
        delete $stream->{to};
    }
}

sub may_read { $_[0]{from} && $_[0]{credit} > 0 && !$_[0]{addresses} }

sub must_write { $_[0]{to} && ($_[0]{pending} ne '' || $_[0]{is_ending} || $_[0]{addresses}) }

# Once the command has ended, its output is read without waiting, since what it left running may hold that open.
sub is_draining { defined $exit_code && $_[0] <= ERRORS }

sub await_work {
    my ($readable, $writable, $seconds) = ('', '', $child ? 0.2 : undef);
    vec($readable, fileno STDIN, 1) = 1;
    while (my ($number, $stream) = each %streams) {
        vec($readable, fileno $stream->{from}, 1) = 1 if may_read($stream);
        vec($writable, fileno $stream->{to}, 1) = 1 if must_write($stream);
        $seconds = 0 if may_read($stream) && is_draining($number);
    }
    return select($readable, $writable, undef, $seconds) > 0 ? ($readable, $writable) : ('', '');
}

sub serve_streams {
    my ($readable, $writable) = @_;
    for my $number (keys %streams) {
        my $stream = $streams{$number};
        if ($stream->{addresses}) {
            finish_connection($number, $stream) if vec $writable, fileno $stream->{to}, 1;
            next;
        }
        write_to($number, $stream) if must_write($stream) && vec $writable, fileno $stream->{to}, 1;
        read_from($number, $stream)
            if may_read($stream) && (is_draining($number) || vec $readable, fileno $stream->{from}, 1);
        close_stream($number, '') if $number > ERRORS && !$stream->{from} && !$stream->{to};
    }
}

sub check_child {
    if (!defined $exit_code) {
        $exit_code = $? & 127 ? 128 + ($? & 127) : $? >> 8 if waitpid($child, WNOHANG) > 0;
    }
    return if !defined $exit_code || grep { $streams{$_} && $streams{$_}{from} } PROCESS, ERRORS;
    send_frame(EXIT, PROCESS, $exit_code);
    hang_up();
}

$SIG{PIPE} = 'IGNORE';
$SIG{CHLD} = sub { };    # A handler makes the signal end `select`.
$SIG{$_} = \&hang_up for qw(HUP TERM);
binmode $_ for \*STDIN, \*STDOUT;
$| = 1;
print "$ready\n";
send_frame(READY, PROCESS, '');
my $unread = '';
while (1) {
    my ($readable, $writable) = await_work();
    serve_streams($readable, $writable);
    if (vec $readable, fileno STDIN, 1) {
        sysread STDIN, $unread, 4 * PIECE_SIZE, length $unread or hang_up();
        while (length($unread) > HEADER_SIZE) {
            my ($kind, $number, $size) = unpack 'C N N', $unread;
            last if length($unread) <= HEADER_SIZE + $size;
            take_frame($kind, $number, substr substr($unread, 0, HEADER_SIZE + $size + 1, ''), HEADER_SIZE, $size);
        }
    }
    check_child() if $child;
}
