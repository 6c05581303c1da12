-- Traces and their side exits, flushes of compiled code, callbacks, coroutines and the profiler.
local ffi = require("ffi")
local profile = require("jit.profile")
ffi.cdef("void qsort(void *, size_t, size_t, int (*)(const int *, const int *));")

local samples = 0
profile.start("i1", function(_, count) samples = samples + count end)
local total = 0
for round = 1, 40 do
  local step = loadstring(("local n = ... return n %% %d == 0 and n / 2 or #tostring(n)"):format(round + 1))
  for n = 1, 30000 do total = total + step(n) end
  if round % 10 == 0 then jit.flush() end
end
profile.stop()
print("total", total)
print("~ samples", samples, os.clock(), {})

local numbers = ffi.new("int[?]", 5000)
for i = 0, 4999 do numbers[i] = i * 7919 % 5003 end
ffi.C.qsort(numbers, 5000, 4, function(a, b) return a[0] - b[0] end)
print("median", numbers[2500])

local squares = coroutine.wrap(function() for n = 1, math.huge do coroutine.yield({ n * n }) end end)
for _ = 1, 200000 do total = squares()[1] end
local function recurse() return 1 + recurse() end
print(total, (pcall(recurse)), io.popen("echo child"):read("*l"))
