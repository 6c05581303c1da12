# Threads, ractors and fibers, compaction, overflow of the machine's stack, time-outs and children.
require 'timeout'
Warning[:experimental] = false

def tree(depth) = depth.zero? ? [] : [tree(depth - 1), tree(depth - 1)]

order = Queue.new
threads = (1..4).map { |id| Thread.new { Array.new(10) { tree(12).flatten.size + id }.sum.tap { order << id } } }
puts "threads #{threads.map(&:value)}"
puts "~ order #{Array.new(4) { order.pop }} #{rand} #{Time.now.nsec}"
GC.compact
puts "fibers #{Array.new(200) { |n| Fiber.new { Fiber.yield n } }.sum(&:resume)}"

begin
  nested = []
  200_000.times { nested = [nested] }
  Marshal.dump(nested)
rescue SystemStackError => e
  puts e.class
end
begin
  Timeout.timeout(0.02) { loop {} }
rescue Timeout::Error => e
  puts e.class
end
puts "child #{Process.wait2(fork { exit!(3) })[1].exitstatus} #{`echo spawned`}"
puts "ractors #{Array.new(3) { Ractor.new { (1..300_000).sum { |n| n % 7 } } }.map(&:take)}"
