# Interpreter threads, a child on a pipe, an alarm, and deep recursion.
use strict;
use threads;
use threads::shared;
use Time::HiRes qw(time ualarm);

my $total :shared = 0;
my @workers = map {
    threads->create(sub {
        my %seen;
        $seen{$_ * 7919 % 10007} .= 'x' for 1 .. 100000;
        lock $total;
        $total += keys %seen;
        return (keys %seen)[0];
    });
} 1 .. 3;
print "~ first keys @{[map { $_->join } @workers]} ", time, "\n";
print "total $total\n";

my $child = open(my $pipe, '-|') // die "fork: $!";
if (!$child) { print "child\n"; exit 3 }
print <$pipe>;
close $pipe;
print 'status ', $? >> 8, "\n";

my $spins = 0;
eval { local $SIG{ALRM} = sub { die "alarm\n" }; ualarm 20000; $spins++ while 1 };
print $@, "~ spins $spins\n";
sub descend { $_[0] ? 1 + descend($_[0] - 1) : 0 }
print descend(100000), "\n";
