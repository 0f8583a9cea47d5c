; Links in the titles and summaries of events and meetings
(actor title-urls
  (:runtime native
   :handler extract.http-url.v1
   :accepts (org.starintel/event@1 org.starintel/meeting@1)
   :produces (org.starintel/url@1 org.starintel/relation@1)
   :restart permanent
   :mailbox (bounded 256)
   :capabilities (emit-documents)
   :metadata ((transformVersion "1.0.0") (selectors "title summary")
              (maxInputBytes 16384) (maxCandidates 32) (maxOutputs 64))))
