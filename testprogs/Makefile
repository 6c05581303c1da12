# Builds every test program into the current folder: make -f path/to/testprogs/Makefile
SOURCES := $(dir $(lastword $(MAKEFILE_LIST)))
PROGRAMS := $(basename $(notdir $(sort $(wildcard $(SOURCES)*.c $(SOURCES)*.cc))))
FLAGS = -O2 -g -Wall -pthread
MARKED_FLAGS = $(shell sed -n 's|^/\* build: \(.*\) \*/$$|\1|p' $<)

all: $(PROGRAMS)

%: $(SOURCES)%.c $(wildcard $(SOURCES)*.h)
	$(CC) $(FLAGS) $< -o $@ $(MARKED_FLAGS)

%: $(SOURCES)%.cc $(wildcard $(SOURCES)*.h)
	$(CXX) $(FLAGS) $< -o $@ $(MARKED_FLAGS)

# Gives the benchmark an output that depends on everything built.
checksums: $(PROGRAMS)
	cksum $^

.PHONY: all checksums
