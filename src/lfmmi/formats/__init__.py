"""What recognition and alignment return, and writing it as CTM, TextGrid or subtitles."""
