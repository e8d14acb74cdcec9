; Runs the threads of one block in turn. A thread is a function that returns why it stopped, and goes on from there
; when it is called again. Each warp has a word for each state, with a bit for each lane that is in it.

declare i32 @llvm.cttz.i32(i32, i1)
declare i32 @llvm.umin.i32(i32, i32)

define internal ptr @frame(ptr %context, i32 %thread) alwaysinline {
  %frames = call ptr @follow(ptr %context, i32 $Context_frames)
  %size = call i32 @get(ptr %context, i32 $Context_frame_bytes)
  %offset = mul i32 %thread, %size
  %frame = getelementptr i8, ptr %frames, i32 %offset
  ret ptr %frame
}

; The word for a state of the warp that holds a thread.
define internal ptr @state(ptr %context, i32 %thread, i32 %state) alwaysinline {
  %all = getelementptr i8, ptr %context, i32 $Context_lanes
  %warp = lshr i32 %thread, 5
  %at = getelementptr [8 x i32], ptr %all, i32 %warp, i32 %state
  ret ptr %at
}

define internal i32 @lanes(ptr %context, i32 %first, i32 %state) alwaysinline {
  %at = call ptr @state(ptr %context, i32 %first, i32 %state)
  %lanes = load i32, ptr %at
  ret i32 %lanes
}

define internal void @move(ptr %context, i32 %first, i32 %lanes, i32 %from, i32 %to) alwaysinline {
  %source = call ptr @state(ptr %context, i32 %first, i32 %from)
  %had = load i32, ptr %source
  %rest = xor i32 %had, %lanes
  store i32 %rest, ptr %source
  %target = call ptr @state(ptr %context, i32 %first, i32 %to)
  %has = load i32, ptr %target
  %more = or i32 %has, %lanes
  store i32 %more, ptr %target
  ret void
}

define internal i32 @lowest(i32 %first, i32 %lanes) alwaysinline {
  %lane = call i32 @llvm.cttz.i32(i32 %lanes, i1 true)
  %thread = add i32 %first, %lane
  ret i32 %thread
}

define internal i32 @without_lowest(i32 %lanes) alwaysinline {
  %less = sub i32 %lanes, 1
  %rest = and i32 %lanes, %less
  ret i32 %rest
}

define internal i32 @field(ptr %context, i32 %thread, i32 %offset) alwaysinline {
  %frame = call ptr @frame(ptr %context, i32 %thread)
  %value = call i32 @get(ptr %frame, i32 %offset)
  ret i32 %value
}

; Of some lanes, those whose frame has the least value in a field.
define internal i32 @least(ptr %context, i32 %first, i32 %among, i32 %offset) {
entry:
  br label %next
next:
  %lanes = phi i32 [%among, %entry], [%rest, %next]
  %best = phi i32 [-1, %entry], [%least, %next]
  %found = phi i32 [0, %entry], [%now, %next]
  %thread = call i32 @lowest(i32 %first, i32 %lanes)
  %value = call i32 @field(ptr %context, i32 %thread, i32 %offset)
  %rest = call i32 @without_lowest(i32 %lanes)
  %bit = xor i32 %lanes, %rest
  %least = call i32 @llvm.umin.i32(i32 %best, i32 %value)
  %stays = icmp eq i32 %least, %best
  %kept = select i1 %stays, i32 %found, i32 0
  %joins = icmp eq i32 %least, %value
  %added = select i1 %joins, i32 %bit, i32 0
  %now = or i32 %kept, %added
  %more = icmp ne i32 %rest, 0
  br i1 %more, label %next, label %end
end:
  ret i32 %now
}

; Lets a group go on. Each lane's outbox is copied, since it may be written again before the others have read it.
define internal void @release(ptr %context, i32 %first, i32 %group, i32 %from) {
entry:
  %inbox = call ptr @follow(ptr %context, i32 $Context_inbox)
  call void @move(ptr %context, i32 %first, i32 %group, i32 %from, i32 $State_READY)
  br label %next
next:
  %lanes = phi i32 [%group, %entry], [%rest, %next]
  %thread = call i32 @lowest(i32 %first, i32 %lanes)
  %frame = call ptr @frame(ptr %context, i32 %thread)
  call void @put(ptr %frame, i32 $Frame_group, i32 %group)
  %outbox = getelementptr i8, ptr %frame, i32 $Frame_outbox
  %slot = getelementptr [$MAILBOX_BYTES x i8], ptr %inbox, i32 %thread
  call void @llvm.memcpy.p0.p0.i32(ptr %slot, ptr %outbox, i32 $MAILBOX_BYTES, i1 false)
  %rest = call i32 @without_lowest(i32 %lanes)
  %more = icmp ne i32 %rest, 0
  br i1 %more, label %next, label %end
end:
  ret void
}

; Releases the lanes that name one mask, once all of that mask have come or ended.
define internal void @exchange(ptr %context, i32 %first) {
entry:
  %waiting = call i32 @lanes(ptr %context, i32 %first, i32 $State_EXCHANGE)
  %done = call i32 @lanes(ptr %context, i32 %first, i32 $State_DONE)
  br label %test
test:
  %lanes = phi i32 [%waiting, %entry], [%rest, %next], [%rest, %whole]
  %any = icmp ne i32 %lanes, 0
  br i1 %any, label %next, label %end
next:
  %group = call i32 @least(ptr %context, i32 %first, i32 %lanes, i32 $Frame_mask)
  %rest = xor i32 %lanes, %group
  %thread = call i32 @lowest(i32 %first, i32 %group)
  %mask = call i32 @field(ptr %context, i32 %thread, i32 $Frame_mask)
  %present = or i32 %group, %done
  %named = and i32 %present, %mask
  %complete = icmp eq i32 %named, %mask
  br i1 %complete, label %whole, label %test
whole:
  call void @release(ptr %context, i32 %first, i32 %group, i32 $State_EXCHANGE)
  br label %test
end:
  ret void
}

; Runs a warp until no lane is ready. Returns false after a fault.
define internal i1 @run_warp(ptr %context, i32 %first) {
entry:
  %function = call ptr @follow(ptr %context, i32 $Context_thread)
  br label %test
test:
  %ready = call i32 @lanes(ptr %context, i32 %first, i32 $State_READY)
  %any = icmp ne i32 %ready, 0
  br i1 %any, label %run, label %meet
run:
  %thread = call i32 @lowest(i32 %first, i32 %ready)
  %frame = call ptr @frame(ptr %context, i32 %thread)
  %turns = call i32 @get(ptr %context, i32 $Context_turns)
  %turn = add i32 %turns, 1
  call void @put(ptr %context, i32 $Context_turns, i32 %turn)
  %state = call i32 %function(ptr %frame, ptr %context)
  %rest = call i32 @without_lowest(i32 %ready)
  %bit = xor i32 %ready, %rest
  call void @move(ptr %context, i32 %first, i32 %bit, i32 $State_READY, i32 %state)
  %failed = icmp eq i32 %state, $State_FAULT
  br i1 %failed, label %fault, label %test
fault:
  call void @put(ptr %context, i32 $Context_fault_thread, i32 %thread)
  ret i1 false
meet:
  call void @exchange(ptr %context, i32 %first)
  %released = call i32 @lanes(ptr %context, i32 %first, i32 $State_READY)
  %goes_on = icmp ne i32 %released, 0
  br i1 %goes_on, label %test, label %converge
converge:
  ; The lanes that are furthest behind go first, and so catch up with the others. Those that ask may be further still.
  %loose = call i32 @lanes(ptr %context, i32 %first, i32 $State_CONVERGE)
  %some = icmp ne i32 %loose, 0
  br i1 %some, label %stragglers, label %end
stragglers:
  %asking = call i32 @lanes(ptr %context, i32 %first, i32 $State_ASKING)
  %gives_up = call i32 @get(ptr %context, i32 $Context_gives_up_meeting)
  %none_asks = icmp eq i32 %asking, 0
  %goes_anyway = icmp ne i32 %gives_up, 0
  %goes = or i1 %none_asks, %goes_anyway
  br i1 %goes, label %earliest, label %end
earliest:
  %group = call i32 @least(ptr %context, i32 %first, i32 %loose, i32 $Frame_resume)
  call void @release(ptr %context, i32 %first, i32 %group, i32 $State_CONVERGE)
  br label %test
end:
  ret i1 true
}

; All threads that have not ended are at a barrier.
define internal void @pass_barrier(ptr %context, i32 %threads) {
entry:
  br label %count
count:
  %thread = phi i32 [0, %entry], [%next, %count]
  %came = phi i32 [0, %entry], [%arrived, %count]
  %sum = phi i32 [0, %entry], [%total, %count]
  %waiting = call i32 @lanes(ptr %context, i32 %thread, i32 $State_BARRIER)
  %lane = and i32 %thread, 31
  %shifted = lshr i32 %waiting, %lane
  %is_here = and i32 %shifted, 1
  %truth = call i32 @field(ptr %context, i32 %thread, i32 $Frame_outbox)
  %vote = and i32 %truth, %is_here
  %arrived = add i32 %came, %is_here
  %total = add i32 %sum, %vote
  %next = add i32 %thread, 1
  %more = icmp ult i32 %next, %threads
  br i1 %more, label %count, label %tell
tell:
  %each = phi i32 [0, %count], [%after, %tell]
  %frame = call ptr @frame(ptr %context, i32 %each)
  call void @put(ptr %frame, i32 $Frame_group, i32 %arrived)
  call void @put(ptr %frame, i32 $Frame_count, i32 %total)
  %lanes = call i32 @lanes(ptr %context, i32 %each, i32 $State_BARRIER)
  call void @move(ptr %context, i32 %each, i32 %lanes, i32 $State_BARRIER, i32 $State_READY)
  %after = add i32 %each, 1
  %again = icmp ult i32 %after, %threads
  br i1 %again, label %tell, label %end
end:
  ret void
}

; Goes on with a block. It gives up for now once threads have spun for a number of rounds.
define i32 @resume_block(ptr %context) {
entry:
  %threads = call i32 @get(ptr %context, i32 $Context_threads)
  br label %round
round:
  br label %warp
warp:
  %first = phi i32 [0, %round], [%next, %tally]
  %spins = phi i32 [0, %round], [%all_spinning, %tally]
  %waits = phi i32 [0, %round], [%all_waiting, %tally]
  %stuck = phi i32 [0, %round], [%all_stuck, %tally]
  %asks = phi i32 [0, %round], [%all_asking, %tally]
  %is_sound = call i1 @run_warp(ptr %context, i32 %first)
  br i1 %is_sound, label %look, label %fault
fault:
  ret i32 $Outcome_FAULT
look:
  %urgency = call i32 @get(ptr %context, i32 $Context_is_urgent)
  %is_urgent = icmp ne i32 %urgency, 0
  br i1 %is_urgent, label %ask, label %tally
tally:
  %spinning = call i32 @lanes(ptr %context, i32 %first, i32 $State_SPINNING)
  call void @move(ptr %context, i32 %first, i32 %spinning, i32 $State_SPINNING, i32 $State_READY)
  %waiting = call i32 @lanes(ptr %context, i32 %first, i32 $State_BARRIER)
  %exchanging = call i32 @lanes(ptr %context, i32 %first, i32 $State_EXCHANGE)
  %asking = call i32 @lanes(ptr %context, i32 %first, i32 $State_ASKING)
  %all_asking = or i32 %asks, %asking
  %all_spinning = or i32 %spins, %spinning
  %all_waiting = or i32 %waits, %waiting
  %all_stuck = or i32 %stuck, %exchanging
  %next = add i32 %first, 32
  %more = icmp ult i32 %next, %threads
  br i1 %more, label %warp, label %judge
judge:
  %is_spinning = icmp ne i32 %all_spinning, 0
  br i1 %is_spinning, label %spun, label %quiet
spun:
  %before = call i32 @get(ptr %context, i32 $Context_spun_rounds)
  %more_rounds = add i32 %before, 1
  %rounds = urem i32 %more_rounds, 256
  call void @put(ptr %context, i32 $Context_spun_rounds, i32 %rounds)
  %is_patient = icmp ne i32 %rounds, 0
  br i1 %is_patient, label %round, label %wait
wait:
  ret i32 $Outcome_WAITING
quiet:
  %is_asking = icmp ne i32 %all_asking, 0
  br i1 %is_asking, label %ask, label %settled
ask:
  call void @put(ptr %context, i32 $Context_is_urgent, i32 0)
  ret i32 $Outcome_ASKING
settled:
  %is_stuck = icmp ne i32 %all_stuck, 0
  br i1 %is_stuck, label %deadlock, label %ended
deadlock:
  ret i32 $Outcome_DEADLOCK
ended:
  %is_waiting = icmp ne i32 %all_waiting, 0
  br i1 %is_waiting, label %barrier, label %done
barrier:
  call void @pass_barrier(ptr %context, i32 %threads)
  br label %round
done:
  ret i32 $Outcome_DONE
}

; Starts a block on a context where all lanes are DONE.
define i32 @start_block(ptr %context, i32 %x, i32 %y, i32 %z) {
entry:
  %ctaid = getelementptr i8, ptr %context, i32 $Context_ctaid
  call void @put(ptr %ctaid, i32 0, i32 %x)
  call void @put(ptr %ctaid, i32 4, i32 %y)
  call void @put(ptr %ctaid, i32 8, i32 %z)
  call void @put(ptr %context, i32 $Context_spun_rounds, i32 0)
  call void @put(ptr %context, i32 $Context_gives_up_meeting, i32 0)
  %shared = call ptr @follow(ptr %context, i32 $Context_shared)
  %size = call i32 @get(ptr %context, i32 $Context_shared_bytes)
  %poison = call i32 @get(ptr %context, i32 $Context_poison)
  %byte = trunc i32 %poison to i8
  call void @llvm.memset.p0.i32(ptr %shared, i8 %byte, i32 %size, i1 false)
  %threads = call i32 @get(ptr %context, i32 $Context_threads)
  br label %each
each:
  %thread = phi i32 [0, %entry], [%next, %each]
  %frame = call ptr @frame(ptr %context, i32 %thread)
  call void @put(ptr %frame, i32 $Frame_resume, i32 0)
  call void @put(ptr %frame, i32 $Frame_copies, i32 0)
  call void @put(ptr %frame, i32 $Frame_landed_copies, i32 0)
  call void @put(ptr %frame, i32 $Frame_copy_groups, i32 0)
  %lane = and i32 %thread, 31
  %bit = shl i32 1, %lane
  call void @move(ptr %context, i32 %thread, i32 %bit, i32 $State_DONE, i32 $State_READY)
  %next = add i32 %thread, 1
  %more = icmp ult i32 %next, %threads
  br i1 %more, label %each, label %run
run:
  %outcome = call i32 @resume_block(ptr %context)
  ret i32 %outcome
}
