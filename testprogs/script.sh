#!/bin/sh -e
# A script whose interpreter takes an argument, and which runs a pipeline, a trap and a job.
# expect: status 3
case $- in *e*) ;; *) exit 1 ;; esac
trap 'echo "trapped in $$"' USR1
kill -USR1 $$
head -c 12 /dev/urandom | od -An -tx1 | tr -d ' '
date +%N >&2 &
wait
exit 3
